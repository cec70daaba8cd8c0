// Reads characters a byte at a time, from UTF-8 or from a JSON string with its quotes and escapes.
#pragma once

#include <array>

#include "text/grammar/automaton.h"

namespace dragonet::llm::constraint {

// How far the next character has been spelled. Only a character that needs it may be an escape: a quote, a backslash,
// a control, or one beyond ASCII.
struct Spelling {
  enum class Stage : uint16_t { kBetween, kBeforeQuote, kUtf8, kEscape, kHex, kBeforeLowEscape, kBeforeLowU, kLowHex };
  enum class Event { kRefused, kPending, kCharacter, kClosed };

  Stage stage = Stage::kBetween;
  uint8_t missing = 0;  // Bytes of UTF-8, or hexadecimal digits.
  uint8_t bytes = 0;    // Of the whole character in UTF-8.
  char32_t value = 0;   // The bits so far. The two halves of a surrogate pair take 16 each.

  bool operator==(const Spelling&) const = default;

  // Sets `character` with kCharacter.
  Event read(uint8_t byte, bool is_quoted, char32_t& character) {
    const bool is_plain = byte < 0x80 && (!is_quoted || (byte >= ' ' && byte != '"' && byte != '\\'));
    if (stage != Stage::kBetween || !is_plain) return read_special(byte, is_quoted, character);
    character = byte;
    return Event::kCharacter;
  }
  // The characters that a pending one may still become. A range is empty if its last is below its first.
  std::array<Range, 5> candidates() const;

 private:
  Event read_special(uint8_t byte, bool is_quoted, char32_t& character);
  Event start(uint8_t byte, bool is_quoted);
  Event end(char32_t& character);
};

}  // namespace dragonet::llm::constraint
