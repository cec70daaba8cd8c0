#include "runtime/thread_pool.h"

#include <atomic>
#include <thread>

#include "support.h"

namespace dragonet::test {
namespace {

bool runs_each_task_once(int threads, int64_t tasks) {
  std::vector<std::atomic<int>> runs(tasks);
  std::atomic<bool> workers_in_range = true;
  Threads(threads).for_each(tasks, [&](int64_t task, int worker) {
    ++runs[task];
    if (worker < 0 || worker >= threads) workers_in_range = false;
  });
  return workers_in_range && std::ranges::all_of(runs, [](const auto& count) { return count == 1; });
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int threads : {5, 1, 2, 3}) {
    for (const int64_t tasks : {0, 1, 2, 7, 1000}) EXPECT_TRUE(runs_each_task_once(threads, tasks));
  }
}

TEST(ThreadPool, ServesSeveralCallersAtOnce) {
  std::atomic<int> failures = 0;
  std::vector<std::jthread> callers(3);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int round = 0; round < 200; ++round) failures += runs_each_task_once(2 + round % 3, 20) ? 0 : 1;
    });
  }
  callers.clear();
  EXPECT_EQ(failures, 0);
}

}  // namespace
}  // namespace dragonet::test
