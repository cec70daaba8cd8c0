#include "base/text.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdio>

namespace dragonet {

void Piece::append_c_string(std::string& text, const void* value) { text += static_cast<const char*>(value); }

void Piece::append_integer(std::string& text, int64_t number) { text += std::to_string(number); }
void Piece::append_integer(std::string& text, uint64_t number) { text += std::to_string(number); }

void Piece::append_real(std::string& text, double number) {
  std::array<char, 32> digits{};
  std::snprintf(digits.data(), digits.size(), "%.4g", number);
  text += digits.data();
}

std::string concatenate(std::initializer_list<Piece> pieces) {
  std::string text;
  for (const Piece& piece : pieces) piece.append_to(text);
  return text;
}

void append_utf8(std::string& text, char32_t character) {
  const uint32_t more = (character >= 0x80 ? 1 : 0) + (character >= 0x800 ? 1 : 0) + (character >= 0x10000 ? 1 : 0);
  text += static_cast<char>((more > 0 ? 0xff80U >> more : 0) | character >> (6 * more));
  for (uint32_t i = more; i-- > 0;) text += static_cast<char>(0x80U | (character >> (6 * i) & 0x3fU));
}

bool equal_ignoring_case(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, [](unsigned char x, unsigned char y) { return std::tolower(x) == std::tolower(y); });
}

}  // namespace dragonet
