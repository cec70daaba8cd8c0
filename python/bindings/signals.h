// Lets Python's signal handlers run during a long call, so that Ctrl-C stops it.
#pragma once

#include <chrono>

#include "convert.h"

namespace dragonet::python {

class SignalCheck final : public Interruption {
 public:
  // `busy` is the session or model that the call uses.
  explicit SignalCheck(const void* busy) : busy_(busy) { expect_idle(busy); }

  // A handler would wait for ever for the call that it has paused.
  static void expect_idle(const void* object);
  bool is_requested(bool is_last) override;

  // As without_gil, but raises what a handler has raised.
  auto run(auto work) { return without_gil(work, raised_); }

 private:
  const void* busy_;
  std::chrono::steady_clock::time_point checked_ = std::chrono::steady_clock::now();
  std::exception_ptr raised_;
};

}  // namespace dragonet::python
