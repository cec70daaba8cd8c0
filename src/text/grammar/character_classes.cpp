#include "text/grammar/character_classes.h"

#include <algorithm>

namespace dragonet::llm::constraint {
namespace {

CharacterSet possible_digits() {
  constexpr std::u16string_view kZeros =
      u"0\u0660\u06f0\u07c0\u0966\u09e6\u0a66\u0ae6\u0b66\u0be6\u0c66\u0ce6\u0d66\u0de6\u0e50\u0ed0\u0f20\u1040\u1090"
      u"\u17e0\u1810\u1946\u19d0\u1a80\u1a90\u1b50\u1bb0\u1c40\u1c50\ua620\ua8d0\ua900\ua9d0\ua9f0\uaa50\uabf0\uff10";
  // Each version of Unicode adds digits to the scripts beyond the basic plane, so all of those count.
  CharacterSet set = {{0x10000, 0x1efff}, {0x1fbf0, 0x1fbf9}};
  for (const char32_t zero : kZeros) set.push_back({zero, zero + 9});
  return unite(set, {});
}

CharacterSet with_other_ascii_case(const CharacterSet& set) {
  CharacterSet other;
  for (const Range& range : set) {
    for (const Range letters : {Range{'A', 'Z'}, Range{'a', 'z'}}) {
      const Range common = {std::max(range.first, letters.first), std::min(range.last, letters.last)};
      if (common.first <= common.last) other.push_back({common.first ^ 0x20U, common.last ^ 0x20U});
    }
  }
  return unite(other, set);
}

}  // namespace

CharacterClass CharacterClass::named(char32_t letter) {
  if (letter < 'a') return named(letter | 0x20U).negated();
  if (letter == 'd') return {{{'0', '9'}}, possible_digits()};
  if (letter == 'w') {
    const CharacterSet word = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    return {word, unite(word, {{0x80, kLastCharacter}})};
  }
  CharacterClass space = {{{'\t', '\r'}, {' ', ' '}}, {{0x1c, 0x1f}, {0x2000, 0x200a}}};
  for (const char32_t single : std::u16string_view(u"\x85\xa0\x1680\x2028\x2029\x202f\x205f\x3000\xfeff"))
    space.possible.push_back({single, single});
  space.possible = unite(space.possible, space.sure);
  return space;
}

CharacterClass CharacterClass::in_either_case() const {
  CharacterSet wider = possible;
  // The letters i, k and s have other cases beyond ASCII.
  if (!possible.empty() && possible.back().last >= 0x80)
    wider.insert(wider.end(), {{'i', 'i'}, {'k', 'k'}, {'s', 's'}, {0x80, kLastCharacter}});
  wider.insert(wider.end(), {{0x130, 0x131}, {0x17f, 0x17f}, {0x212a, 0x212a}});
  return {with_other_ascii_case(sure), with_other_ascii_case(wider)};
}

}  // namespace dragonet::llm::constraint
