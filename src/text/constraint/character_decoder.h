// Decodes characters a byte at a time, from UTF-8 or from a JSON string with its quotes and escapes.
#pragma once

#include <array>

#include "text/grammar/automaton.h"

namespace dragonet::llm::constraint {

// The state of decoding the next character. An escape is allowed only for a quote, a backslash, a control character or
// a non-ASCII character.
struct CharacterDecoder {
  enum class Stage : uint16_t { kBetween, kBeforeQuote, kUtf8, kEscape, kHex, kBeforeLowEscape, kBeforeLowU, kLowHex };
  enum class Event { kRefused, kPending, kCharacter, kClosed };

  Stage stage = Stage::kBetween;
  uint8_t missing = 0;  // The UTF-8 bytes or hexadecimal digits still to come.
  uint8_t bytes = 0;    // The length of the whole character in UTF-8.
  char32_t value = 0;   // The bits so far. The two halves of a surrogate pair take 16 each.

  bool operator==(const CharacterDecoder&) const = default;

  // Sets `character` when it returns kCharacter.
  Event read(uint8_t byte, bool is_quoted, char32_t& character) {
    const bool is_plain = byte < 0x80 && (!is_quoted || (byte >= ' ' && byte != '"' && byte != '\\'));
    if (stage != Stage::kBetween || !is_plain) return read_special(byte, is_quoted, character);
    character = byte;
    return Event::kCharacter;
  }
  // Returns the characters that the incomplete character may still become. A range is empty if `last` is below `first`.
  std::array<Range, 5> candidates() const;

 private:
  Event read_special(uint8_t byte, bool is_quoted, char32_t& character);
  Event start(uint8_t byte, bool is_quoted);
  Event end(char32_t& character);
};

}  // namespace dragonet::llm::constraint
