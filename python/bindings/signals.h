// Lets Python's signal handlers run during a long call, so that Ctrl-C stops it.
#pragma once

#include <chrono>

#include "convert.h"

namespace dragonet::python {

class SignalCheck final : public Interruption {
 public:
  // `busy` is the session or model that the call uses.
  explicit SignalCheck(const void* busy) : busy_(busy) { expect_idle(busy); }

  // Fails if a signal handler uses the object whose call it has interrupted, which would deadlock.
  static void expect_idle(const void* object);
  bool is_requested(bool is_last) override;

  // Works like without_gil, but rethrows any exception that a handler has raised.
  auto run(auto work) { return without_gil(work, raised_); }
  // Returns the exception that a signal handler has raised, or null.
  const std::exception_ptr& raised() const { return raised_; }

 private:
  const void* busy_;
  std::chrono::steady_clock::time_point checked_ = std::chrono::steady_clock::now();
  std::exception_ptr raised_;
};

}  // namespace dragonet::python
