#pragma once

#include <pthread.h>

#include <chrono>
#include <condition_variable>
#include <memory>
#include <optional>

#include "backends/qnn/api/library.h"

namespace dragonet::qnn {

// One program's vote on the NPU's clocks. A thread withdraws it once the program has been idle for a while.
class PowerVoter {
 public:
  // Longer than the gap between frames or tokens, so that a stream of runs votes once.
  static constexpr std::chrono::milliseconds kIdleTime{300};

  explicit PowerVoter(const Library& library) : library_(library) {}
  PowerVoter(const PowerVoter&) = delete;
  PowerVoter& operator=(const PowerVoter&) = delete;
  // The destructor takes the library's lock. Callers of the other functions hold it.
  ~PowerVoter();

  // Call `request` before a run and `rest` after it. Clocks affect only speed, so a refused vote fails no run.
  Status request(Performance performance);
  void rest();
  void withdraw();

 private:
  Status vote(Performance performance);
  void poll(bool polls);
  void watch();

  const Library& library_;
  const abi::HtpPower* power_ = nullptr;
  std::optional<uint32_t> voter_;
  Performance standing_ = Performance::kNoVote;
  std::chrono::steady_clock::time_point idle_at_;
  std::unique_ptr<std::condition_variable> changed_ = std::make_unique<std::condition_variable>();
  pthread_t watcher_{};
  bool is_watched_ = false, ending_ = false, polls_ = false, is_refused_ = false;
};

}  // namespace dragonet::qnn
