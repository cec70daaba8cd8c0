#include "base/json.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "base/limits.h"

namespace dragonet {
namespace {

constexpr std::string_view kEscapeLetters = "\"\\bfnrt/", kEscapedBytes = "\"\\\b\f\n\r\t/";

// `strtod` expects the locale's decimal point, so it is given digits and an exponent with no point.
double scaled_digits(std::string_view digits, int64_t exponent) {
  return std::strtod(cat(digits, "e", exponent).c_str(), nullptr);
}

class JsonParser {
 public:
  explicit JsonParser(std::string_view text) : text_(text) {}

  Result<Tree> whole() {
    DGN_LET(Tree tree, value(0));
    skip_space();
    if (at_ != text_.size()) return expected("the end");
    return tree;
  }

 private:
  Error expected(const char* what) const { return invalid("it is not JSON: expected ", what, " at byte ", at_); }
  void skip_space() { at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size()); }
  bool take(std::string_view word) {
    const bool found = text_.substr(at_).starts_with(word);
    if (found) at_ += word.size();
    return found;
  }
  bool take_after_space(std::string_view word) {
    skip_space();
    return take(word);
  }
  std::string_view digits() {
    const size_t start = std::exchange(at_, std::min(text_.find_first_not_of("0123456789", at_), text_.size()));
    return text_.substr(start, at_ - start);
  }

  Result<Tree> value(int depth) {
    DGN_TRY(expect_at_most(kMaxTreeDepth, depth, "levels of nesting"));
    DGN_TRY(expect_at_most(kMaxTreeValues, ++values_, "values"));
    if (take_after_space("null")) return Tree();
    if (take("true")) return true;
    if (take("false")) return false;
    if (take("[")) return list(depth + 1);
    if (take("{")) return map(depth + 1);
    if (!take("\"")) return number();
    DGN_LET(std::string text, string());
    return text;
  }

  Result<Tree> list(int depth) {
    Tree::List items;
    while (!take_after_space("]")) {
      if (!items.empty() && !take(",")) return expected("',' or ']'");
      DGN_LET(items.emplace_back(), value(depth));
    }
    return items;
  }

  Result<Tree> map(int depth) {
    Tree::Map entries;
    std::map<std::string, size_t> places;
    while (!take_after_space("}")) {
      if (!entries.empty() && !take(",")) return expected("',' or '}'");
      if (!take_after_space("\"")) return expected("a key in double quotes");
      DGN_LET(std::string key, string());
      if (!take_after_space(":")) return expected("':'");
      const size_t place = places.emplace(key, entries.size()).first->second;
      if (place == entries.size()) entries.push_back({std::move(key), {}});
      DGN_LET(entries[place].value, value(depth));
    }
    return entries;
  }

  Result<Tree> number() {
    const size_t start = at_;
    const bool is_negative = take("-");
    const std::string_view whole = digits();
    if (whole.empty() || (whole.size() > 1 && whole[0] == '0')) return expected("a value");
    const size_t whole_end = at_;
    const bool has_point = take(".");
    const std::string_view fraction = digits();
    if (has_point && fraction.empty()) return expected("a digit");
    int64_t exponent = 0;
    if (take("e") || take("E")) {
      const bool shrinks = !take("+") && take("-");
      const std::string_view power = digits();
      if (power.empty()) return expected("a digit");
      for (const char digit : power) exponent = std::min(exponent * 10 + (digit - '0'), kMaxElements);
      if (shrinks) exponent = -exponent;
    }
    int64_t integer = 0;
    if (at_ == whole_end && std::from_chars(&text_[start], text_.data() + at_, integer).ec == std::errc())
      return integer;
    const double size = scaled_digits(cat(whole, fraction), exponent - std::ssize(fraction));
    if (std::isinf(size)) return expected("a smaller number");
    return is_negative ? -size : size;
  }

  // Parses the four hexadecimal digits after \u. Returns -1 if they are missing.
  int32_t code_unit() {
    const std::string_view hex = text_.substr(at_, 4);
    uint16_t unit = 0;
    if (std::from_chars(hex.data(), hex.data() + hex.size(), unit, 16).ptr - hex.data() != 4) return -1;
    at_ += 4;
    return unit;
  }

  Status append_escaped_character(std::string& text) {
    int32_t code = code_unit();
    if (code < 0) return expected("four hexadecimal digits");
    if (code >= 0xd800 && code < 0xe000) {
      const int32_t low = code < 0xdc00 && take("\\u") ? code_unit() : -1;
      if (low < 0xdc00 || low >= 0xe000) return expected("a whole pair of surrogates");
      code = 0x10000 + (code - 0xd800) * 0x400 + low - 0xdc00;
    }
    append_utf8(text, static_cast<char32_t>(code));
    return {};
  }

  // Parses a string whose opening quote has already been consumed.
  Result<std::string> string() {
    std::string text;
    while (at_ < text_.size() && static_cast<unsigned char>(text_[at_]) >= ' ') {
      const char next = text_[at_++];
      if (next == '"') return text;
      if (next != '\\') {
        text += next;
      } else if (take("u")) {
        DGN_TRY(append_escaped_character(text));
      } else {
        const size_t escape = at_ < text_.size() ? kEscapeLetters.find(text_[at_++]) : std::string_view::npos;
        if (escape == std::string_view::npos) return expected("a known escape");
        text += kEscapedBytes[escape];
      }
    }
    return expected("a closing quote");
  }

  std::string_view text_;
  size_t at_ = 0;
  int64_t values_ = 0;
};

std::string json_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char byte : text) {
    if (const size_t escape = kEscapedBytes.find(byte); escape != std::string_view::npos && byte != '/') {
      quoted += {'\\', kEscapeLetters[escape]};
    } else if (static_cast<unsigned char>(byte) < ' ') {
      quoted += {'\\', 'u', '0', '0', byte < 16 ? '0' : '1', "0123456789abcdef"[byte % 16]};
    } else {
      quoted += byte;
    }
  }
  return quoted += '"';
}

}  // namespace

Result<Tree> parse_json(std::string_view text) { return JsonParser(text).whole(); }

std::string to_json(const Tree& tree) {
  if (const auto* flag = tree.as<bool>()) return *flag ? "true" : "false";
  if (const auto* integer = tree.as<int64_t>()) return cat(*integer);
  if (const auto* real = tree.as<double>())
    return std::isfinite(*real) ? real_text(*real) : json_string(real_text(*real));
  if (const auto* text = tree.as<std::string>()) return json_string(*text);
  if (const auto* list = tree.as<Tree::List>()) return cat("[", join(*list, ", ", to_json), "]");
  const auto entry = [](const Tree::Entry& item) { return cat(json_string(item.key), ": ", to_json(item.value)); };
  if (const auto* map = tree.as<Tree::Map>()) return cat("{", join(*map, ", ", entry), "}");
  return "null";
}

std::string real_text(double number) {
  if (std::isnan(number)) return "nan";
  if (std::signbit(number)) return cat("-", real_text(-number));
  if (std::isinf(number)) return "inf";
  std::string digits;
  int64_t exponent = 0;
  // `to_chars` could do this, but would add 100 KB of tables to the library.
  for (int decimals = 0; decimals <= 16; ++decimals) {
    std::array<char, 40> buffer{};
    std::snprintf(buffer.data(), buffer.size(), "%.*e", decimals, number);
    const std::string_view text = buffer.data();
    const size_t mark = text.rfind('e');
    digits = cat(text.substr(0, 1), text.substr(mark - decimals, decimals));
    exponent = std::strtol(&buffer[mark + 1], nullptr, 10);
    if (scaled_digits(digits, exponent - decimals) == number) break;
  }
  if (exponent < -4 || exponent >= 16) {
    if (digits.size() > 1) digits.insert(1, ".");
    return cat(digits, exponent < 0 ? "e-" : "e+", std::abs(exponent) < 10 ? "0" : "", std::abs(exponent));
  }
  if (exponent < 0) return cat("0.", std::string(-exponent - 1, '0'), digits);
  digits.resize(std::max<size_t>(digits.size(), exponent + 2), '0');
  return digits.insert(exponent + 1, ".");
}

}  // namespace dragonet
