// Message building without iostreams, which would double the size of the device library.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace dragonet {

// One argument of `cat`: text, a number, or anything with a `to_string` beside it.
class Piece {
 public:
  Piece(std::string_view text);
  Piece(const char* text) : Piece(std::string_view(text)) {}
  Piece(const std::string& text) : Piece(std::string_view(text)) {}
  Piece(double number);
  Piece(std::integral auto number) : text_(std::to_string(number)) {}
  template <class T>
    requires requires(const T& value) { to_string(value); }
  Piece(const T& value) : text_(to_string(value)) {}

  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

std::string concatenate(std::initializer_list<Piece> pieces);

template <class... Parts>
std::string cat(const Parts&... parts) {
  return concatenate({Piece(parts)...});
}

template <class Range, class Describe>
std::string join(const Range& range, std::string_view separator, Describe describe) {
  std::string text;
  std::string_view gap;
  for (const auto& item : range) {
    text.append(gap).append(Piece(describe(item)).text());
    gap = separator;
  }
  return text;
}

template <class Range>
std::string join(const Range& range, std::string_view separator = ", ") {
  return join(range, separator, [](const auto& item) { return item; });
}

bool equal_ignoring_case(std::string_view a, std::string_view b);

}  // namespace dragonet
