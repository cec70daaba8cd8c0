// Locks that survive fork. A forked child inherits all of its parent's locks, but only one of its threads.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

namespace dragonet {

// A fork waits while a ForkDelay exists, so no child sees the guarded work half done. That work must never call the
// user's code.
class ForkDelay {
 public:
  ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
  ~ForkDelay();
};

// A mutex for brief work, which delays a fork while it is held.
class BriefMutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
};

// A mutex for work that is too long for a fork to wait for. In a forked child, `lock` takes the mutex over from the
// parent's thread that held it.
class TurnMutex {
 public:
  void lock();
  void unlock() { mutex_.unlock(); }
  // Returns true once after such a takeover, when the guarded data may be half changed. Call it with the lock held.
  bool was_abandoned() { return is_abandoned_.exchange(false); }

 private:
  std::mutex mutex_;
  std::atomic<unsigned> forks_ = 0;
  std::atomic<bool> is_abandoned_ = false;
};

// Constructs each object again without running its destructor, which is unsafe on a half-changed object.
void abandon(auto&... objects) { (std::construct_at(&objects), ...); }

}  // namespace dragonet
