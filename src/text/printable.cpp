#include "text/printable.h"

#include "base/json.h"
#include "text/unicode.h"

namespace dragonet {
namespace {

bool controls_display(char32_t character) {
  return character < 0x20 || (character >= 0x7f && character < 0xa0) || (character >= 0x2028 && character <= 0x202e) ||
         (character >= 0x2066 && character <= 0x2069);
}

std::string hex_escape(std::string prefix, char32_t character, int digits) {
  while (digits-- > 0) prefix += "0123456789abcdef"[(character >> (4 * digits)) & 15U];
  return prefix;
}

std::string json_escape_of(char32_t character) { return hex_escape("\\u", character, 4); }

std::string python_escape_of(char32_t character) {
  if (character == '\n' || character == '\t') return {static_cast<char>(character)};
  if (character == '\r') return "\\r";
  return character < 0x100 ? hex_escape("\\x", character, 2) : json_escape_of(character);
}

std::string with_controls_escaped(std::string bytes, std::string (*escape_of)(char32_t)) {
  const Result<std::u32string> characters = llm::from_utf8(llm::take_characters(bytes, true));
  if (!characters.ok()) return "";
  std::string result;
  for (const char32_t character : *characters)
    result += controls_display(character) ? escape_of(character) : llm::to_utf8({&character, 1});
  return result;
}

}  // namespace

std::string printable(std::string_view text) { return with_controls_escaped(std::string(text), python_escape_of); }

std::string printable_json(const Tree& tree) { return with_controls_escaped(to_json(tree), json_escape_of); }

}  // namespace dragonet
