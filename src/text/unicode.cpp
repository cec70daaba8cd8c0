#include "text/unicode.h"

#include <algorithm>

namespace dragonet::llm {
namespace {

constexpr char32_t kSyllables = 0xac00;  // The first Hangul syllable.

struct Decoded {
  enum Kind { kWhole, kCutShort, kMalformed };

  Kind kind;
  size_t length;
  char32_t character = 0;
};

Decoded decode_first(std::string_view text) {
  const auto byte = [&](size_t i) -> uint32_t { return static_cast<unsigned char>(text[i]); };
  const uint32_t lead = byte(0);
  if (lead < 0x80) return {Decoded::kWhole, 1, lead};
  if (lead < 0xc2 || lead > 0xf4) return {Decoded::kMalformed, 1};
  const size_t length = 2 + (lead >= 0xe0 ? 1 : 0) + (lead >= 0xf0 ? 1 : 0);
  // The second byte's range rules out overlong forms, surrogates and values beyond Unicode.
  uint32_t least = lead == 0xe0 ? 0xa0 : (lead == 0xf0 ? 0x90 : 0x80);
  uint32_t most = lead == 0xed ? 0x9f : (lead == 0xf4 ? 0x8f : 0xbf);
  char32_t character = lead & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i, least = 0x80, most = 0xbf) {
    if (i == text.size()) return {Decoded::kCutShort, i};
    if (byte(i) < least || byte(i) > most) return {Decoded::kMalformed, i};
    character = character << 6U | (byte(i) & 0x3fU);
  }
  return {Decoded::kWhole, length, character};
}

}  // namespace

Result<std::u32string> from_utf8(std::string_view text) {
  std::u32string characters;
  for (size_t at = 0; at < text.size();) {
    const Decoded next = decode_first(text.substr(at));
    DGN_REQUIRE(next.kind == Decoded::kWhole, "the text is not UTF-8, from byte ", at, " on");
    characters += next.character;
    at += next.length;
  }
  return characters;
}

std::string to_utf8(std::u32string_view text) {
  std::string bytes;
  for (const char32_t character : text) append_utf8(bytes, character);
  return bytes;
}

std::string take_characters(std::string& bytes, bool is_end) {
  std::string text;
  size_t at = 0;
  while (at < bytes.size()) {
    const Decoded next = decode_first(std::string_view(bytes).substr(at));
    if (next.kind == Decoded::kCutShort && !is_end) break;
    text += next.kind == Decoded::kWhole ? bytes.substr(at, next.length) : "\xef\xbf\xbd";
    at += next.length;
  }
  bytes.erase(0, at);
  return text;
}

bool is_white_space(char32_t character) {
  constexpr std::u32string_view kSingles = U" \x85\xa0\x1680\x2028\x2029\x202f\x205f\x3000";
  return (character >= 9 && character <= 13) || (character >= 0x2000 && character <= 0x200a) ||
         kSingles.find(character) != std::u32string_view::npos;
}

Composer::Composer(const Composition& tables) {
  for (size_t i = 0; i + 1 < tables.classes.size(); i += 2) classes_[tables.classes[i]] = tables.classes[i + 1];
  for (auto rest = std::span(tables.decompositions); rest.size() >= 3; rest = rest.subspan(3))
    parts_[rest[0]] = {rest[1], rest[2]};
  for (auto rest = std::span(tables.compositions); rest.size() >= 3; rest = rest.subspan(3))
    wholes_[{rest[1], rest[2]}] = rest[0];
}

int Composer::class_of(char32_t character) const {
  const auto found = character < 0x80 ? classes_.end() : classes_.find(character);
  return found != classes_.end() ? found->second : 0;
}

// Unicode's decompositions nest three deep. The depth limit guards against cycles in an untrusted table.
void Composer::decompose(char32_t character, int depth, std::u32string& parts) const {
  if (const char32_t index = character - kSyllables; index < 19 * 21 * 28) {
    parts += {0x1100 + index / (21 * 28), 0x1161 + index / 28 % 21};
    if (index % 28 != 0) parts.push_back(0x11a7 + index % 28);
    return;
  }
  const auto found = character < 0x80 ? parts_.end() : parts_.find(character);
  if (found == parts_.end() || depth > 4) {
    parts += character;
    return;
  }
  decompose(found->second.first, depth + 1, parts);
  if (found->second.second != 0) decompose(found->second.second, depth + 1, parts);
}

// Returns 0 if the two characters do not compose. Hangul syllables are computed from their letters by arithmetic.
char32_t Composer::composed(char32_t first, char32_t second) const {
  if (first - 0x1100 < 19 && second - 0x1161 < 21) return kSyllables + ((first - 0x1100) * 21 + second - 0x1161) * 28;
  if (first - kSyllables < 19 * 21 * 28 && (first - kSyllables) % 28 == 0 && second - 0x11a8 < 27)
    return first + second - 0x11a7;
  const auto found = wholes_.find({first, second});
  return found != wholes_.end() ? found->second : 0;
}

std::u32string Composer::nfd(std::u32string_view text) const {
  if (parts_.empty()) return std::u32string(text);
  std::u32string parts;
  for (const char32_t character : text) decompose(character, 0, parts);
  const auto rank = [&](char32_t character) { return class_of(character); };
  for (auto marks = parts.begin(); marks != parts.end();) {
    const auto end = std::ranges::find(marks, parts.end(), 0, rank);
    if (end - marks > 1) std::ranges::stable_sort(marks, end, {}, rank);
    marks = end == parts.end() ? end : end + 1;
  }
  return parts;
}

std::u32string Composer::nfc(std::u32string_view text) const {
  if (parts_.empty()) return std::u32string(text);
  std::u32string result;
  size_t starter = std::u32string::npos;
  for (const char32_t character : nfd(text)) {
    const bool reaches = starter != std::u32string::npos &&
                         (starter + 1 == result.size() || class_of(result.back()) < class_of(character));
    if (const char32_t whole = reaches ? composed(result[starter], character) : 0; whole != 0) {
      result[starter] = whole;
      continue;
    }
    if (class_of(character) == 0) starter = result.size();
    result += character;
  }
  return result;
}

}  // namespace dragonet::llm
