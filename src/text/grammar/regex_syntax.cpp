#include "text/grammar/regex_syntax.h"

#include <algorithm>

#include "base/limits.h"
#include "text/unicode.h"

namespace dragonet::llm::constraint {
namespace {

class RegexParser {
 public:
  explicit RegexParser(std::u32string_view text) : text_(text) {}

  Result<Regex> whole() {
    DGN_LET(Regex regex, choice(0));
    if (!is_at_end()) return malformed("a ) that closes no group");
    return regex;
  }

 private:
  using Kind = Regex::Kind;
  struct Flags {
    bool ignores_case = false, dot_matches_all = false;
  };

  static bool is_in(std::u32string_view set, char32_t character) { return set.find(character) != set.npos; }
  static bool is_digit(char32_t character) { return character >= '0' && character <= '9'; }
  static Error unsupported(std::string_view what) {
    return fail(ErrorCode::kUnsupported, "it has ", what, ", which cannot be enforced; rewrite the pattern without it");
  }
  Error malformed(const char* what) const { return invalid("it has ", what, ", near character ", at_); }

  bool is_at_end() const { return at_ == text_.size(); }
  char32_t peek(size_t ahead = 0) const { return at_ + ahead < text_.size() ? text_[at_ + ahead] : 0; }
  bool take(std::u32string_view word) {
    const bool found = text_.substr(at_).starts_with(word);
    if (found) at_ += word.size();
    return found;
  }

  Result<Regex> choice(int depth) {
    DGN_TRY(expect_at_most(kMaxConstraintDepth, depth, "levels of nested groups"));
    Regex result = {Kind::kChoice, {Regex()}};
    while (!is_at_end() && peek() != ')') {
      if (take(U"|")) {
        result.parts.emplace_back();
        continue;
      }
      DGN_LET(Regex part, atom(depth));
      DGN_LET(result.parts.back().parts.emplace_back(), repeated(std::move(part)));
    }
    return result;
  }

  int32_t number_or(int32_t otherwise) {
    if (!is_digit(peek())) return otherwise;
    int64_t value = 0;
    while (is_digit(peek())) value = std::min<int64_t>(value * 10 + (text_[at_++] - '0'), kUnlimited - 1);
    return static_cast<int32_t>(value);
  }

  // A brace that starts no count is an ordinary character.
  std::optional<Regex> take_repeat() {
    const auto repeat = [](int32_t least, int32_t most) { return Regex{Kind::kRepeat, {}, {}, least, most}; };
    if (take(U"*")) return repeat(0, kUnlimited);
    if (take(U"+")) return repeat(1, kUnlimited);
    if (take(U"?")) return repeat(0, 1);
    const size_t start = at_;
    if (take(U"{") && peek() != '}') {
      const int32_t least = number_or(0);
      const int32_t most = take(U",") ? number_or(kUnlimited) : least;
      if (take(U"}")) return repeat(least, most);
    }
    at_ = start;
    return std::nullopt;
  }

  Result<Regex> repeated(Regex part) {
    std::optional<Regex> repeat = take_repeat();
    if (!repeat) return part;
    if (repeat->least > repeat->most) return malformed("a repeat whose minimum count is above its maximum");
    if (take(U"+")) return unsupported("a possessive repeat");
    // A lazy repeat matches the same texts.
    take(U"?");
    repeat->parts.push_back(std::move(part));
    return std::move(*repeat);
  }

  CharacterClass cased(const CharacterSet& set) const {
    const CharacterClass exact = CharacterClass::exactly(set);
    return flags_.ignores_case ? exact.in_either_case() : exact;
  }

  Result<Regex> atom(int depth) {
    const auto one = [](CharacterClass characters) { return Regex{Kind::kCharacter, {}, std::move(characters)}; };
    if (take_repeat()) return malformed("a repeat of nothing");
    if (take(U"(")) return group(depth);
    if (take(U"^") || take(U"\\A")) return Regex{Kind::kStart};
    if (take(U"\\Z") || take(U"\\z")) return Regex{Kind::kEnd};
    if (take(U"$")) return Regex{Kind::kLineEnd};
    if (take(U"\\b") || take(U"\\B")) return unsupported("a word boundary");
    if (take(U"."))
      return one(CharacterClass::exactly(complement(flags_.dot_matches_all ? CharacterSet() : CharacterSet{{10, 10}})));
    if (take(U"[")) {
      DGN_LET(CharacterClass characters, bracketed());
      return one(std::move(characters));
    }
    if (const char32_t letter = take_class_name(); letter != 0) return one(CharacterClass::named(letter));
    DGN_LET(const char32_t single, character());
    return one(cased({{single, single}}));
  }

  Result<Regex> group(int depth) {
    const Flags outer = flags_;
    Regex result;
    if (take(U"?=")) {
      result.kind = Kind::kAhead;
    } else if (take(U"?!")) {
      result.kind = Kind::kNotAhead;
    } else if (take(U"?<=") || take(U"?<!")) {
      return unsupported("a lookbehind");
    } else if (take(U"?P=")) {
      return unsupported("a backreference");
    } else if (take(U"?P<") || take(U"?<")) {
      while (!is_at_end() && !take(U">")) ++at_;
    } else if (take(U"?")) {
      const bool starts_regex = at_ == 2;
      for (; is_in(U"is", peek()); ++at_) (peek() == 'i' ? flags_.ignores_case : flags_.dot_matches_all) = true;
      if (starts_regex && at_ > 2 && take(U")")) return result;
      if (!take(U":")) return unsupported(cat("a group or flag of the kind (?", to_utf8(text_.substr(at_, 1))));
    }
    DGN_LET(result.parts.emplace_back(), choice(depth + 1));
    if (!take(U")")) return malformed("a group that is not closed");
    flags_ = outer;
    return result;
  }

  // Consumes a class escape such as \d, and returns its letter. Returns 0 if there is none.
  char32_t take_class_name() {
    if (peek() != '\\' || !is_in(U"dDsSwW", peek(1))) return 0;
    at_ += 2;
    return text_[at_ - 1];
  }

  Result<CharacterClass> bracketed() {
    const bool is_negated = take(U"^");
    CharacterSet ranges;
    std::u32string names;
    for (const size_t start = at_; at_ == start || !take(U"]");) {
      if (take(U"[:")) return unsupported("a POSIX class");
      const char32_t letter = take_class_name();
      const auto has_dash = [&] { return peek() == '-' && peek(1) != ']'; };
      if (letter != 0) {
        if (has_dash()) return malformed("a range that starts with a class");
        if (!is_in(names, letter)) names += letter;
        continue;
      }
      DGN_LET(const char32_t first, character());
      ranges.push_back({first, first});
      if (!has_dash()) continue;
      ++at_;
      DGN_LET(ranges.back().last, character());
      if (ranges.back().last < first) return malformed("a range that runs backwards");
    }
    CharacterClass all = cased(unite(ranges, {}));
    for (const char32_t letter : names) {
      // A class and its opposite, as in [\s\S], are exactly everything.
      const CharacterClass more =
          is_in(names, letter ^ 0x20U) ? CharacterClass().negated() : CharacterClass::named(letter);
      all = {unite(all.sure, more.sure), unite(all.possible, more.possible)};
    }
    return is_negated ? all.negated() : all;
  }

  Result<char32_t> character() {
    const bool is_escaped = take(U"\\");
    if (is_at_end()) return malformed(is_escaped ? "a backslash at its end" : "a [ that is not closed");
    const char32_t letter = text_[at_++];
    if (!is_escaped) return letter;
    if (const size_t place = std::u32string_view(U"abtnvfr").find(letter); place != std::u32string_view::npos)
      return static_cast<char32_t>('\a' + place);
    if (is_in(U"xuU", letter)) return hexadecimal(letter == 'x' ? 2 : (letter == 'u' ? 4 : 8));
    if (letter == '0' && !is_digit(peek())) return U'\0';
    if (is_digit(letter)) return unsupported("a backreference or an octal escape");
    if ((letter | 0x20U) >= 'a' && (letter | 0x20U) <= 'z') return unsupported(cat("\\", to_utf8({&letter, 1})));
    return letter;
  }

  Result<char32_t> hexadecimal(int digits) {
    char32_t value = 0;
    for (; digits > 0; --digits, ++at_) {
      const size_t place = std::u32string_view(U"0123456789abcdefABCDEF").find(peek());
      if (place == std::u32string_view::npos) return malformed("an escape with too few digits");
      value = value * 16 + (place < 16 ? place : place - 6);
    }
    if (value > kLastCharacter) return malformed("an escape beyond Unicode");
    return value;
  }

  std::u32string_view text_;
  size_t at_ = 0;
  Flags flags_;
};

}  // namespace

Result<Regex> parse_regex(std::string_view text) {
  DGN_TRY(expect_at_most(kMaxRegexBytes, std::ssize(text), "bytes"));
  DGN_LET(const std::u32string characters, from_utf8(text));
  return RegexParser(characters).whole();
}

}  // namespace dragonet::llm::constraint
