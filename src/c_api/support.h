// Helpers for all of the C API's functions.
#pragma once

#include <cstring>
#include <new>

#include "dragonet/dragonet.h"
#include "runtime/program.h"

struct dragonet_program {  // NOLINT(readability-identifier-naming): the C API's name.
  std::shared_ptr<const dragonet::Program> program;
  int threads = 0;  // The benchmark reports it.
};

namespace dragonet::c_api {

inline thread_local std::string last_error;

// Runs an action and turns its error into a status. It is not inlined, since a copy in each function would take
// kilobytes.
[[gnu::noinline]] inline dragonet_status report_on(Status (*call)(const void* action), const void* action) {
  try {
    const Status status = call(action);
    if (status.ok()) return DRAGONET_OK;
    last_error = status.error().message();
    const ErrorCode code = status.error().code();
    if (code == ErrorCode::kRestarted) return DRAGONET_BACKEND_FAILED;
    return static_cast<dragonet_status>(code == ErrorCode::kOutOfRange ? ErrorCode::kInvalidArgument : code);
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";  // This is short enough to need no allocation.
    return DRAGONET_OUT_OF_MEMORY;
  }
}

template <class Action>
dragonet_status report(const Action& action) {
  return report_on([](const void* own) -> Status { return (*static_cast<const Action*>(own))(); }, &action);
}

template <class Struct>
Status expect_struct(const Struct* given, const char* name, size_t least_size = sizeof(Struct)) {
  DGN_REQUIRE(given != nullptr, name, " is null");
  DGN_REQUIRE(given->struct_size >= least_size, "the struct_size of ", name, " is not set; set it to its sizeof");
  return {};
}

// Copies the caller's options, and zeroes any fields that they lack. They may be null, or as short as `first_size`,
// which is the struct's size in its first release.
template <class Struct>
Result<Struct> with_defaults(const Struct* given, size_t first_size) {
  Struct options{};
  if (given == nullptr) return options;
  DGN_TRY(expect_struct(given, "options", first_size));
  std::memcpy(&options, given, std::min(given->struct_size, sizeof options));
  return options;
}

template <class Enum>
Status read_choice(int32_t number, const char* name, Enum& choice) {
  DGN_REQUIRE(number >= 0 && number < std::ssize(names_of(choice)), "there is no ", name, " ", number,
              "; from 0, they are ", join(names_of(choice)));
  choice = static_cast<Enum>(number);
  return {};
}

inline Result<const schema::Method*> method_at(const Program& program, int32_t method) {
  DGN_REQUIRE(method >= 0 && method < std::ssize(program.methods()), "there is no method ", method);
  return &program.methods()[method];
}

// Indexes an array by the caller's struct_size, since the caller's structs may be larger than this version's.
template <class Struct>
Struct& item(Struct* array, size_t index) {
  using Byte = std::conditional_t<std::is_const_v<Struct>, const std::byte, std::byte>;
  return *reinterpret_cast<Struct*>(reinterpret_cast<Byte*>(array) + (index > 0 ? index * array->struct_size : 0));
}

}  // namespace dragonet::c_api
