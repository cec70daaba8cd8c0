#pragma once

#include <array>
#include <functional>
#include <latch>
#include <thread>

namespace dragonet::test {

// Calls `work` on eight threads at the same time.
inline void on_eight_threads(const std::function<void()>& work) {
  constexpr int kCount = 8;
  std::latch ready(kCount);
  std::array<std::jthread, kCount> threads;
  for (std::jthread& thread : threads) thread = std::jthread([&] { ready.arrive_and_wait(), work(); });
}

}  // namespace dragonet::test
