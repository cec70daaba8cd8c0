#include "runtime/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "runtime/cores.h"

namespace dragonet {
namespace {

// Long enough to bridge the gap between two operators, short enough not to drain a battery between runs.
constexpr std::chrono::microseconds kSpinTime(300);

void relax(int64_t round) {
  // When there are more threads than cores, an occasional yield lets the awaited thread run.
  if (round % 256 == 255) return std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

class Pool {
 public:
  // A pool is never destroyed, as its threads may outlive static destructors. A forked child has none of its
  // threads, so it abandons the pool and makes another.
  static Pool& instance() {
    static std::atomic<Pool*> current;
    [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { current = nullptr; });
    Pool* pool = current.load();
    if (pool != nullptr) return *pool;
    auto* fresh = new Pool;
    if (current.compare_exchange_strong(pool, fresh)) return *fresh;
    delete fresh;
    return *pool;
  }

  // Returns false, having done nothing, if another session has the pool.
  bool try_run(int threads, int64_t tasks, const void* state, Threads::Task task) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    start_workers(threads - 1);
    job_ = {std::min(threads, started_ + 1), state, task};
    for (int i = 0; i < job_.threads; ++i) {
      queues_[i].next.store(tasks * i / job_.threads, std::memory_order_relaxed);
      queues_[i].end = tasks * (i + 1) / job_.threads;
    }
    invited_.store(job_.threads, std::memory_order_relaxed);
    open_job_ = ++jobs_;
    for (int i = 1; i < job_.threads; ++i) workers_[i].wake();
    work(0);
    // Only workers that joined are waited for, so one that is slow to wake delays nobody.
    open_job_ = 0;
    for (int64_t round = 0; joined_ != 0; ++round) relax(round);
    busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  struct Job {
    int threads;
    const void* state;
    Threads::Task task;
  };

  struct alignas(64) Queue {
    std::atomic<int64_t> next;
    int64_t end;
  };

  struct alignas(64) Worker {
    void wake() {
      if (!asleep) return;
      const std::scoped_lock lock(mutex);
      signal.notify_one();
    }

    Pool* pool = nullptr;
    int index = 0;
    std::atomic<bool> asleep;
    std::mutex mutex;
    std::condition_variable signal;
  };

  // If the system refuses to create a thread, the existing threads do the work.
  void start_workers(int wanted) {
    while (started_ < wanted) {
      Worker& worker = workers_[started_ + 1];
      worker.pool = this;
      worker.index = started_ + 1;
      const auto start = [](void* self) -> void* {
        keep_to_performance_cores(static_cast<Worker*>(self)->index);
        static_cast<Worker*>(self)->pool->serve(*static_cast<Worker*>(self));
        return nullptr;
      };
      pthread_t thread{};
      if (pthread_create(&thread, nullptr, start, &worker) != 0) return;
      pthread_detach(thread);
      ++started_;
    }
  }

  void work(int worker) {
    for (int i = 0; i < job_.threads; ++i) {
      Queue& queue = queues_[(worker + i) % job_.threads];
      for (int64_t task = 0; (task = queue.next.fetch_add(1, std::memory_order_relaxed)) < queue.end;) {
        job_.task(job_.state, task, worker);
      }
    }
  }

  void serve(Worker& self) {
    for (uint64_t done = 0;;) {
      done = await_job(self, done);
      // The worker joins before it checks the job again, so the job cannot end or change while the worker reads it.
      ++joined_;
      if (open_job_ == done && self.index < job_.threads) work(self.index);
      --joined_;
    }
  }

  uint64_t await_job(Worker& self, uint64_t done) {
    uint64_t job = 0;
    const auto offered = [&] {
      job = open_job_;
      return job != 0 && job != done && self.index < invited_.load(std::memory_order_relaxed);
    };
    while (true) {
      const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
      for (int64_t round = 0; round % 64 != 63 || std::chrono::steady_clock::now() < deadline; ++round) {
        if (offered()) return job;
        relax(round);
      }
      // Any wake-up returns to spinning: the job that caused it may be over, but the next operator's job is about to
      // come.
      std::unique_lock lock(self.mutex);
      self.asleep = true;
      if (!offered()) self.signal.wait(lock);
      self.asleep = false;
    }
  }

  std::atomic<bool> busy_;
  int started_ = 0;
  uint64_t jobs_ = 0;
  alignas(64) std::atomic<uint64_t> open_job_;  // 0 between jobs.
  std::atomic<int> invited_;
  Job job_{};
  alignas(64) std::atomic<int> joined_;
  std::array<Queue, kMaxThreads> queues_{};
  std::array<Worker, kMaxThreads> workers_;
};

}  // namespace

int available_cores() {
  if (const int cores = count_performance_cores(); cores > 0) return cores;
#if defined(__linux__)
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return std::clamp(CPU_COUNT(&allowed), 1, kMaxThreads);
#endif
  return std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 1, kMaxThreads);
}

void Threads::run(int64_t tasks, const void* state, Task task) const {
  if (Pool::instance().try_run(count_, tasks, state, task)) return;
  for (int64_t i = 0; i < tasks; ++i) task(state, i, 0);
}

int64_t Threads::parts_for(int64_t items, int64_t cost) const {
  // Handing work to another core takes about a microsecond, so a part should take a few.
  constexpr double kLeastCost = 4096;
  constexpr int64_t kPartsPerThread = 4;
  const auto worthwhile =
      static_cast<int64_t>(std::min(1e9, static_cast<double>(items) * static_cast<double>(cost) / kLeastCost));
  return std::min(items, count_ == 1 ? 1 : std::clamp<int64_t>(worthwhile, 1, count_ * kPartsPerThread));
}

}  // namespace dragonet
