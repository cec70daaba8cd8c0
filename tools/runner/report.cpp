#include "report.h"

#include <array>
#include <cstdio>

#include "base/json.h"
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

}  // namespace

void Report::row(std::string_view name, std::string_view value) {
  constexpr size_t kWidth = 24;
  text += cat("  ", name, std::string(name.size() < kWidth ? kWidth - name.size() : 1, ' '), value, "\n");
}

void warn(std::string_view message) { std::fprintf(stderr, "warning: %s\n", printable(message).c_str()); }

std::string printable_json(const Tree& tree) {
  return escaped(to_json(tree), [](char32_t character) {
    return is_control(character) ? formatted("\\u%04x", static_cast<unsigned>(character)) : "";
  });
}

std::string printable(std::string_view text) {
  return escaped(text, [](char32_t character) {
    const bool steers = is_control(character) && character != '\n' && character != '\t';
    return steers ? formatted("\\x%02x", static_cast<unsigned>(character)) : "";
  });
}

std::string fixed(double value, int decimals, int width) { return formatted("%*.*f", width, decimals, value); }

}  // namespace dragonet::runner
