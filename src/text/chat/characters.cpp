#include "text/chat/characters.h"

#include <algorithm>

#include "text/unicode.h"

namespace dragonet::llm::jinja {
namespace {

// Returns the code points that `character` maps to, padded with 0, or an empty span if the mapping leaves it unchanged.
std::span<const int32_t> mapped(std::span<const int32_t> mapping, char32_t character) {
  constexpr size_t kWidth = 4;
  const auto wanted = static_cast<int32_t>(bare(character));
  for (size_t low = 0, high = mapping.size() / kWidth; low < high;) {
    const size_t middle = (low + high) / 2;
    if (mapping[middle * kWidth] == wanted) return mapping.subspan(middle * kWidth + 1, kWidth - 1);
    mapping[middle * kWidth] < wanted ? low = middle + 1 : high = middle;
  }
  return {};
}

// Returns whether the nearest character in that direction is cased, skipping case-ignorable characters.
bool has_cased_beside(Context& c, TextView text, int64_t at, int64_t direction) {
  for (at += direction; at >= 0 && at < std::ssize(text) && c.spend(); at += direction) {
    if (!is_in_set(c.characters().case_ignorable, text[at])) return is_in_set(c.characters().cased, text[at]);
  }
  return false;
}

}  // namespace

bool is_in_set(std::span<const int32_t> set, char32_t character) {
  size_t low = 0;
  // An untrusted file's set may be unsorted, which would be undefined behaviour for std::upper_bound.
  for (size_t high = set.size(); low < high;) {
    const size_t middle = (low + high) / 2;
    set[middle] <= static_cast<int32_t>(bare(character)) ? low = middle + 1 : high = middle;
  }
  return low % 2 == 1;
}

// Python also counts the four separators U+001C to U+001F.
bool is_space(char32_t character) { return is_white_space(bare(character)) || bare(character) - 0x1c < 4; }

void append_in_case(Context& c, Text& to, TextView text, Case wanted) {
  constexpr char32_t kSigma = 0x3a3, kFinalSigma = 0x3c2, kSurrogates = 0xd800, kEnd = 0x110000;
  const Characters& known = c.characters();
  for (int64_t at = 0; at < std::ssize(text) && c.spend() && c.has_room(to.size() * sizeof(char32_t)); ++at) {
    const char32_t mark = text[at] & kQuoted;
    const bool starts_word =
        wanted >= Case::kCapitalized && (at == 0 || (wanted == Case::kTitle && !is_in_set(known.cased, text[at - 1])));
    const bool lowers = !starts_word && wanted != Case::kUpper;
    if (lowers && bare(text[at]) == kSigma && has_cased_beside(c, text, at, -1) && !has_cased_beside(c, text, at, 1)) {
      to += kFinalSigma | mark;
      continue;
    }
    std::span<const int32_t> parts = starts_word ? mapped(known.to_title, text[at]) : std::span<const int32_t>();
    if (parts.empty()) parts = mapped(lowers ? known.to_lower : known.to_upper, text[at]);
    if (parts.empty()) to += text[at];
    for (const char32_t part : parts) {
      if (part != 0 && part < kEnd && part - kSurrogates >= 0x800) to += part | mark;
    }
  }
}

Value in_case(Context& c, const Value& text, Case wanted) {
  Text changed;
  append_in_case(c, changed, text.text(), wanted);
  return c.make(Kind::kText, std::move(changed), {});
}

}  // namespace dragonet::llm::jinja
