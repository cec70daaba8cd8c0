#pragma once

#include <cstdint>

namespace dragonet {

inline constexpr int kMaxThreads = 256;

// Returns the number of cores that this process may run on, leaving out the little cores if there are others.
int available_cores();

// A share of the process's one thread pool. The calling thread always works too.
class Threads {
 public:
  explicit Threads(int count) : count_(count) {}

  int count() const { return count_; }

  // Calls `body(task, worker)` for each task below `tasks`, with `worker` below count(), and returns when all are done.
  // Each worker starts on its own range of consecutive tasks, and then steals from the others.
  template <class Body>
  void for_each(int64_t tasks, const Body& body) const {
    if (count_ == 1 || tasks <= 1) {
      for (int64_t task = 0; task < tasks; ++task) body(task, 0);
      return;
    }
    run(tasks, &body,
        [](const void* state, int64_t task, int worker) { (*static_cast<const Body*>(state))(task, worker); });
  }

  // Calls `body(first, last, worker)` on ranges that cover `items`. An item takes about `cost` vector operations.
  template <class Body>
  void for_ranges(int64_t items, int64_t cost, const Body& body) const {
    const int64_t parts = parts_for(items, cost);
    for_each(parts, [&](int64_t part, int worker) { body(items * part / parts, items * (part + 1) / parts, worker); });
  }

  using Task = void (*)(const void* state, int64_t task, int worker);

 private:
  void run(int64_t tasks, const void* state, Task task) const;
  int64_t parts_for(int64_t items, int64_t cost) const;

  int count_;
};

}  // namespace dragonet
