#include "base/fork.h"

#include <pthread.h>

namespace dragonet {
namespace {

// Each ForkDelay holds the read lock, and a fork takes the write lock. Readers have priority, so delays may nest.
pthread_rwlock_t fork_gate = PTHREAD_RWLOCK_INITIALIZER;
std::atomic<unsigned> fork_count;  // The number of forks between the original process and this one.
BriefMutex takeover_mutex;

void close_gate() { pthread_rwlock_wrlock(&fork_gate); }
void leave_gate() { pthread_rwlock_unlock(&fork_gate); }
void begin_child() {
  pthread_rwlock_init(&fork_gate, nullptr);
  ++fork_count;
}
[[maybe_unused]] const int kForkHandlers = pthread_atfork(close_gate, leave_gate, begin_child);

}  // namespace

ForkDelay::ForkDelay() { pthread_rwlock_rdlock(&fork_gate); }
ForkDelay::~ForkDelay() { leave_gate(); }

void BriefMutex::lock() {
  pthread_rwlock_rdlock(&fork_gate);
  mutex_.lock();
}

void BriefMutex::unlock() {
  mutex_.unlock();
  leave_gate();
}

void TurnMutex::lock() {
  if (forks_ != fork_count) {
    const std::scoped_lock lock(takeover_mutex);
    // No thread of this process can hold the mutex until the count is updated, so any holder was lost in the fork.
    if (forks_ != fork_count) {
      if (mutex_.try_lock()) {
        mutex_.unlock();
      } else {
        abandon(mutex_);
        is_abandoned_ = true;
      }
      forks_ = fork_count.load();
    }
  }
  mutex_.lock();
}

}  // namespace dragonet
