// Message building without iostreams, which would double the size of the device library.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>

namespace dragonet {

// One argument of `cat`: text, a number, or any type with a `to_string` overload. A Piece only points to its value, so
// that the many call sites which may build a message need no code to build or free strings.
class Piece {
 public:
  Piece(const char* text) : value_(text), append_(append_c_string) {}
  template <class T>
    requires(!std::is_convertible_v<T, const char*>)
  Piece(const T& value) : value_(&value), append_(append<T>) {}

  void append_to(std::string& text) const { append_(text, value_); }

 private:
  static void append_c_string(std::string& text, const void* value);
  static void append_integer(std::string& text, int64_t number);
  static void append_integer(std::string& text, uint64_t number);
  static void append_real(std::string& text, double number);
  template <class T>
  static void append(std::string& text, const void* pointer) {
    const T& value = *static_cast<const T*>(pointer);
    if constexpr (std::is_convertible_v<T, std::string_view>) {
      text += value;
    } else if constexpr (std::is_integral_v<T>) {
      append_integer(text, std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>{value});
    } else if constexpr (requires { to_string(value); }) {
      text += to_string(value);
    } else {
      append_real(text, value);
    }
  }

  const void* value_;
  void (*append_)(std::string& text, const void* value);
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
    Piece(describe(item)).append_to(text.append(gap));
    gap = separator;
  }
  return text;
}

template <class Range>
std::string join(const Range& range, std::string_view separator = ", ") {
  return join(range, separator, [](const auto& item) { return item; });
}

bool equal_ignoring_case(std::string_view a, std::string_view b);

void append_utf8(std::string& text, char32_t character);

}  // namespace dragonet
