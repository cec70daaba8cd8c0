// Locks that survive fork, whose child has all of its parent's locks and only one of its threads.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

namespace dragonet {

// A fork waits while one of these lives, so no child sees the work half done. That work must never call the user's
// code.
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

// A mutex for work that a fork cannot wait for. A child takes it over from the thread that it has lost.
class TurnMutex {
 public:
  void lock();
  void unlock() { mutex_.unlock(); }
  // For its holder: true once after such a takeover, when what it guards may be half changed.
  bool was_abandoned() { return is_abandoned_.exchange(false); }

 private:
  std::mutex mutex_;
  std::atomic<unsigned> forks_ = 0;
  std::atomic<bool> is_abandoned_ = false;
};

// Makes each object anew without destroying it, which is not safe if it is half changed.
void abandon(auto&... objects) { (std::construct_at(&objects), ...); }

}  // namespace dragonet
