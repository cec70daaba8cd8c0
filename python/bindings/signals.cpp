#include "signals.h"

#include <sys/syscall.h>
#include <unistd.h>

namespace dragonet::python {
namespace {

thread_local const void* paused = nullptr;

}  // namespace

void SignalCheck::expect_idle(const void* object) {
  if (object == paused)
    throw Failure("a signal handler cannot use the session that it has interrupted; give it another");
}

bool SignalCheck::is_requested(bool is_last) {
  // Taking the GIL from a busy thread costs 5 ms, so signals are checked only every 200 ms.
  const auto now = std::chrono::steady_clock::now();
  if (now - checked_ < std::chrono::milliseconds(is_last ? 1 : 200)) return false;
  checked_ = now;
  // Python runs handlers only on its main thread.
  if (syscall(SYS_gettid) != getpid()) return false;
  const nb::gil_scoped_acquire held;
  const void* const outer = std::exchange(paused, busy_);
  if (PyErr_CheckSignals() != 0) raised_ = std::make_exception_ptr(nb::python_error());
  paused = outer;
  return raised_ != nullptr;
}

}  // namespace dragonet::python
