#include "text/constraint/character_decoder.h"

#include <algorithm>
#include <bit>

namespace dragonet::llm::constraint {
namespace {

constexpr Range kNoCharacters = {1, 0}, kHighSurrogates = {0xd800, 0xdbff}, kLowSurrogates = {0xdc00, 0xdfff};

Range overlap(Range a, Range b) { return {std::max(a.first, b.first), std::min(a.last, b.last)}; }

// Returns the range of values that start with `bits`, followed by `missing` more bits.
Range completions(char32_t bits, uint32_t missing) { return {bits << missing, ((bits + 1) << missing) - 1}; }

Range pairs_of(Range high, Range low) {
  const auto joined = [](char32_t a, char32_t b) { return 0x10000 + (a - 0xd800) * 0x400 + (b - 0xdc00); };
  if (high.first > high.last || low.first > low.last) return kNoCharacters;
  return {joined(high.first, low.first), joined(high.last, low.last)};
}

}  // namespace

std::array<Range, 5> CharacterDecoder::candidates() const {
  std::array<Range, 5> ranges;
  ranges.fill(kNoCharacters);
  if (stage == Stage::kUtf8) {
    // An overlong encoding is malformed. Surrogates need no check, since no automaton accepts one.
    const char32_t least = bytes == 2 ? 0x80 : (bytes == 3 ? 0x800 : 0x10000);
    ranges[0] = overlap(completions(value, 6 * missing), {least, kLastCharacter});
  } else if (stage == Stage::kEscape) {
    ranges = {{{0x7f, kLastCharacter}, {0, 0x1f}, {'"', '"'}, {'\\', '\\'}, kNoCharacters}};
  } else if (stage == Stage::kHex) {
    const Range units = completions(value, 4 * missing);
    ranges[0] = overlap(units, {0x7f, 0xffff});
    ranges[1] = overlap(units, {0, 0x1f});
    ranges[2] = pairs_of(overlap(units, kHighSurrogates), kLowSurrogates);
  } else if (stage >= Stage::kBeforeLowEscape) {
    const uint32_t known = 16 - 4 * missing;
    const char32_t high = value >> known;
    ranges[0] = pairs_of({high, high}, overlap(completions(value - (high << known), 4 * missing), kLowSurrogates));
  }
  return ranges;
}

CharacterDecoder::Event CharacterDecoder::start(uint8_t byte, bool is_quoted) {
  if (is_quoted && byte == '"') return Event::kClosed;
  if (is_quoted && byte == '\\') {
    stage = Stage::kEscape;
    return Event::kPending;
  }
  const int length = std::countl_one(byte);
  if (length < 2 || length > 4) return Event::kRefused;
  *this = {Stage::kUtf8, static_cast<uint8_t>(length - 1), static_cast<uint8_t>(length), byte & (0x7fU >> length)};
  return Event::kPending;
}

// With nothing missing, there is at most one candidate.
CharacterDecoder::Event CharacterDecoder::end(char32_t& character) {
  for (const Range& range : candidates()) {
    if (range.first > range.last) continue;
    character = range.first;
    *this = {};
    return Event::kCharacter;
  }
  return Event::kRefused;
}

CharacterDecoder::Event CharacterDecoder::read_special(uint8_t byte, bool is_quoted, char32_t& character) {
  const auto expect = [&](uint8_t wanted, Stage next) {
    stage = next;
    return byte == wanted ? Event::kPending : Event::kRefused;
  };
  switch (stage) {
    case Stage::kBetween: return start(byte, is_quoted);
    case Stage::kBeforeQuote: return expect('"', Stage::kBetween);
    case Stage::kBeforeLowEscape: return expect('\\', Stage::kBeforeLowU);
    case Stage::kBeforeLowU: return expect('u', Stage::kLowHex);
    case Stage::kUtf8:
      if ((byte & 0xc0U) != 0x80) return Event::kRefused;
      value = value << 6U | (byte & 0x3fU);
      return --missing > 0 ? Event::kPending : end(character);
    case Stage::kEscape: {
      const size_t place = std::string_view("\"\\bfnrt").find(static_cast<char>(byte));
      if (place == std::string_view::npos) {
        missing = 4;
        return expect('u', Stage::kHex);
      }
      character = U"\"\\\b\f\n\r\t"[place];
      *this = {};
      return Event::kCharacter;
    }
    default: {
      const size_t place = std::string_view("0123456789abcdefABCDEF").find(static_cast<char>(byte));
      if (place == std::string_view::npos) return Event::kRefused;
      value = value << 4U | (place < 16 ? place : place - 6);
      if (--missing > 0) return Event::kPending;
      if (stage == Stage::kLowHex || value < kHighSurrogates.first || value > kHighSurrogates.last)
        return end(character);
      *this = {Stage::kBeforeLowEscape, 4, 0, value};
      return Event::kPending;
    }
  }
}

}  // namespace dragonet::llm::constraint
