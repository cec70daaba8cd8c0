// Errors as values. Nothing in the runtime throws or aborts on bad input.
#pragma once

#include <optional>
#include <string>
#include <type_traits>
#include <utility>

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
  // The C API has no status numbers for the codes below.
  kCancelled = 9,
  kRestarted = 10,  // An accelerator restarted, and lost what was loaded on it.
  // This call's values exceed an accelerator's number formats. The C API reports an invalid argument.
  kOutOfRange = 11,
};

// An error is a single pointer, so that returning it cannot fail and takes little code at each of its many call sites.
class Error {
 public:
  Error(ErrorCode code, std::initializer_list<Piece> message);
  Error(const Error& other);
  Error(Error&& other) noexcept : details_(std::exchange(other.details_, nullptr)) {}
  Error& operator=(Error other) noexcept {
    std::swap(details_, other.details_);
    return *this;
  }
  [[gnu::always_inline]] ~Error() {
    if (details_ != nullptr) release(details_);
  }

  ErrorCode code() const { return details_->code; }
  const std::string& message() const { return details_->message; }
  Error within(std::string_view context) const;

 private:
  template <class T>
  friend class Result;
  struct Details {
    ErrorCode code;
    std::string message;
  };

  Error() = default;
  static void release(const Details* details) noexcept;

  const Details* details_ = nullptr;
};

template <class... Parts>
Error fail(ErrorCode code, const Parts&... parts) {
  return {code, {Piece(parts)...}};
}

template <class... Parts>
Error invalid(const Parts&... parts) {
  return fail(ErrorCode::kInvalidArgument, parts...);
}

template <class T>
class [[nodiscard]] Result {
 public:
  template <class U = T>
    requires std::is_convertible_v<U, T>
  Result(U&& value) : value_(std::in_place, std::forward<U>(value)) {}
  Result(Error error) : error_(std::move(error)) {}

  bool ok() const { return error_.details_ == nullptr; }
  // NOLINTBEGIN(bugprone-unchecked-optional-access): callers ask `ok`.
  T& operator*() { return *value_; }
  const T& operator*() const { return *value_; }
  // NOLINTEND(bugprone-unchecked-optional-access)
  T* operator->() { return &**this; }
  const T* operator->() const { return &**this; }
  const Error& error() const& { return error_; }
  Error error() && { return std::move(error_); }

 private:
  std::optional<T> value_;
  Error error_;
};

template <>
class [[nodiscard]] Result<void> {
 public:
  Result() = default;
  Result(Error error) : error_(std::move(error)) {}

  bool ok() const { return error_.details_ == nullptr; }
  const Error& error() const& { return error_; }
  Error error() && { return std::move(error_); }

 private:
  Error error_;
};

using Status = Result<void>;

// Fails if `count` exceeds `limit`, with a message such as "it has 5 `things`, and the limit is 4".
Status expect_at_most(int64_t limit, int64_t count, const char* things);

}  // namespace dragonet

// Returns from the calling function if `result` is an error.
#define DGN_TRY(...)                                            \
  do {                                                          \
    if (auto&& tried = (__VA_ARGS__); !tried.ok()) [[unlikely]] \
      return std::forward<decltype(tried)>(tried).error();      \
  } while (false)

// DGN_LET(auto x, f()) declares or assigns `x`, or returns f's error.
#define DGN_LET(target, ...) DGN_LET_AS(DGN_PASTE(result_, __LINE__), target, __VA_ARGS__)
#define DGN_LET_AS(result, target, ...) \
  auto result = (__VA_ARGS__);          \
  if (!result.ok()) [[unlikely]]        \
    return std::move(result).error();   \
  target = std::move(*result)
#define DGN_PASTE(a, b) DGN_PASTE_EXPANDED(a, b)
#define DGN_PASTE_EXPANDED(a, b) a##b

// Returns an invalid-argument error, built from the remaining arguments, unless `condition` holds.
#define DGN_REQUIRE(condition, ...)            \
  do {                                         \
    if (!(condition)) [[unlikely]]             \
      return ::dragonet::invalid(__VA_ARGS__); \
  } while (false)
