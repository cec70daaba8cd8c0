#include "base/text.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdio>

namespace dragonet {

Piece::Piece(std::string_view text) : text_(text) {}

Piece::Piece(double number) {
  std::array<char, 32> digits{};
  std::snprintf(digits.data(), digits.size(), "%.4g", number);
  text_ = digits.data();
}

std::string concatenate(std::initializer_list<Piece> pieces) {
  std::string text;
  for (const Piece& piece : pieces) text += piece.text();
  return text;
}

bool equal_ignoring_case(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, [](unsigned char x, unsigned char y) { return std::tolower(x) == std::tolower(y); });
}

}  // namespace dragonet
