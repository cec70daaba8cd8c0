// Errors as values. Nothing in the runtime throws or aborts on bad input.
#pragma once

#include <string>
#include <type_traits>
#include <utility>
#include <variant>

#include "base/text.h"

namespace dragonet {

// The numbers are those of the C API's dragonet_status.
enum class ErrorCode {
  kInvalidArgument = 1,
  kInvalidFile = 2,
  kUnsupported = 3,
  kUnavailable = 4,  // A library or device is missing here.
  kBackend = 5,      // A vendor's library refused, crashed or failed.
  kOutOfMemory = 6,
  kIo = 7,
  kInternal = 8,
  kCancelled = 9,
};

struct Error {
  ErrorCode code;
  std::string message;

  Error within(std::string_view context) const { return {code, cat(context, ": ", message)}; }
};

template <class... Parts>
Error fail(ErrorCode code, const Parts&... parts) {
  return {code, cat(parts...)};
}

template <class... Parts>
Error invalid(const Parts&... parts) {
  return fail(ErrorCode::kInvalidArgument, parts...);
}

template <class T>
class [[nodiscard]] Result {
 public:
  Result()
    requires std::is_same_v<T, std::monostate>
  = default;
  template <class U = T>
    requires std::is_convertible_v<U, T>
  Result(U&& value) : state_(std::in_place_index<0>, std::forward<U>(value)) {}
  Result(Error error) : state_(std::in_place_index<1>, std::move(error)) {}

  bool ok() const { return state_.index() == 0; }
  T& operator*() { return *std::get_if<0>(&state_); }
  const T& operator*() const { return *std::get_if<0>(&state_); }
  T* operator->() { return &**this; }
  const T* operator->() const { return &**this; }
  const Error& error() const { return *std::get_if<1>(&state_); }

 private:
  std::variant<T, Error> state_;
};

using Status = Result<std::monostate>;

}  // namespace dragonet

// Returns from the calling function if `result` is an error.
#define DGN_TRY(...)                                                 \
  do {                                                               \
    if (const auto& tried = (__VA_ARGS__); !tried.ok()) [[unlikely]] \
      return tried.error();                                          \
  } while (false)

// DGN_LET(auto x, f()) declares or assigns `x`, or returns f's error.
#define DGN_LET(target, ...) DGN_LET_AS(DGN_PASTE(result_, __LINE__), target, __VA_ARGS__)
#define DGN_LET_AS(result, target, ...) \
  auto result = (__VA_ARGS__);          \
  if (!result.ok()) [[unlikely]]        \
    return result.error();              \
  target = std::move(*result)
#define DGN_PASTE(a, b) DGN_PASTE_EXPANDED(a, b)
#define DGN_PASTE_EXPANDED(a, b) a##b

// Returns an invalid-argument error, built from the remaining arguments, unless `condition` holds.
#define DGN_REQUIRE(condition, ...)            \
  do {                                         \
    if (!(condition)) [[unlikely]]             \
      return ::dragonet::invalid(__VA_ARGS__); \
  } while (false)
