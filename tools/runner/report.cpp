#include "report.h"

#include <array>
#include <cmath>
#include <cstdio>

#include "base/text.h"
#include "text/unicode.h"

namespace dragonet::runner {
namespace {

std::string formatted(const char* format, auto... values) {
  std::array<char, 400> text{};
  std::snprintf(text.data(), text.size(), format, values...);
  return text.data();
}

// `escape` gives each character's replacement, or an empty string to keep it. Malformed bytes become U+FFFD.
std::string escaped(std::string_view text, std::string (*escape)(char32_t)) {
  std::string bytes(text);
  const Result<std::u32string> characters = llm::from_utf8(llm::take_characters(bytes, true));
  std::string result;
  for (const char32_t character : characters.ok() ? *characters : U"") {
    const std::string replacement = escape(character);
    result += replacement.empty() ? llm::to_utf8({&character, 1}) : replacement;
  }
  return result;
}

bool is_control(char32_t character) { return character < 0x20 || (character >= 0x7f && character < 0xa0); }

std::string json_text(std::string_view text) {
  const auto escape = [](char32_t character) {
    const bool is_special = is_control(character) || character == '"' || character == '\\';
    return is_special ? formatted("\\u%04x", static_cast<unsigned>(character)) : "";
  };
  return cat("\"", escaped(text, escape), "\"");
}

}  // namespace

void Report::row(std::string_view name, std::string_view value) {
  constexpr size_t kWidth = 24;
  text += cat("  ", name, std::string(name.size() < kWidth ? kWidth - name.size() : 1, ' '), value, "\n");
}

void warn(std::string_view message) { std::fprintf(stderr, "warning: %s\n", printable(message).c_str()); }

std::string to_json(const Tree& tree) {
  if (const auto* flag = tree.as<bool>()) return *flag ? "true" : "false";
  if (const auto* integer = tree.as<int64_t>()) return cat(*integer);
  if (const auto* real = tree.as<double>())
    return std::isfinite(*real) ? formatted("%.17g", *real) : json_text(cat(*real));
  if (const auto* text = tree.as<std::string>()) return json_text(*text);
  if (const auto* list = tree.as<Tree::List>()) return cat("[", join(*list, ", ", to_json), "]");
  const auto entry = [](const Tree::Entry& item) { return cat(json_text(item.key), ": ", to_json(item.value)); };
  if (const auto* map = tree.as<Tree::Map>()) return cat("{", join(*map, ", ", entry), "}");
  return "null";
}

std::string printable(std::string_view text) {
  return escaped(text, [](char32_t character) {
    const bool steers = is_control(character) && character != '\n' && character != '\t';
    return steers ? formatted("\\x%02x", static_cast<unsigned>(character)) : "";
  });
}

std::string fixed(double value, int decimals, int width) { return formatted("%*.*f", width, decimals, value); }

}  // namespace dragonet::runner
