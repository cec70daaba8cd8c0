// Says which operators this build has: all of them, unless CMake's DRAGONET_OPERATORS lists some.
#pragma once

#include <initializer_list>
#include <string_view>

namespace dragonet {

constexpr bool is_built([[maybe_unused]] std::string_view op) {
#if defined(DRAGONET_OPERATORS)
  for (const char* name : std::initializer_list<const char*>{DRAGONET_OPERATORS}) {
    if (op == name) return true;
  }
  return false;
#else
  return true;
#endif
}

// Returns `code` if any operator in `users` is built, and null otherwise, which lets the linker drop that code.
template <class T>
consteval T if_built(std::initializer_list<std::string_view> users, T code) {
  for (const std::string_view op : users) {
    if (is_built(op)) return code;
  }
  return T{};
}

}  // namespace dragonet
