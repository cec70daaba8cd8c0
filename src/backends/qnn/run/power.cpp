#include "backends/qnn/run/power.h"

#include <tuple>

#include "base/log.h"

namespace dragonet::qnn {
namespace {

constexpr uint32_t kSaveMode = 0x4;
constexpr uint32_t kSpeedMode = 0x10;

abi::HtpPowerVote vote_for(Performance performance, uint32_t voter) {
  // Voltage corners set the clocks, in steps of 0x10: from 0x30 (SVS2) through 0x60 (nominal) to 0xa0 (the highest).
  const auto vote = [&](uint32_t corner, uint32_t wake_latency_us, bool scaling, uint32_t mode = kSpeedMode) {
    return abi::HtpPowerVote{.voter = voter,
                             .scaling = scaling ? 1U : 0U,
                             .mode = mode,
                             .wake_latency_us = wake_latency_us,
                             .bus_corners = {corner, corner, corner},
                             .core_corners = {corner, corner, corner}};
  };
  switch (performance) {
    case Performance::kBurst: return vote(0xa0, 40, false);
    case Performance::kSustained:
    case Performance::kHighPerformance: return vote(0x80, 100, false);
    case Performance::kBalanced: return vote(0x70, 1000, true);
    case Performance::kLowBalanced: return vote(0x60, 1000, true);
    case Performance::kHighPowerSaver: return vote(0x50, 1000, true);
    case Performance::kPowerSaver: return vote(0x40, 1000, true);
    case Performance::kLowPowerSaver: return vote(0x30, 1000, true);
    case Performance::kExtremePowerSaver: return vote(0x10, 1000, true, kSaveMode);  // No corner at all.
    default: return vote(0x20, 65535, true, kSaveMode);                              // Asks for nothing.
  }
}

abi::Code cast_vote(const abi::HtpPower& power, uint32_t voter, const abi::HtpPowerVote& vote) {
  const std::array<const abi::HtpPowerVote*, 2> votes = {&vote, nullptr};
  return power.vote(voter, votes.data());
}

}  // namespace

PowerVoter::~PowerVoter() {
  if (!library_.expect_same_process().ok()) {
    // In a forked child, destroying the condition variable would wait for the parent's thread.
    std::ignore = changed_.release();
    return;
  }
  {
    const auto lock = library_.lock();
    withdraw();
    ending_ = true;
  }
  changed_->notify_one();
  if (is_watched_) pthread_join(watcher_, nullptr);
}

Status PowerVoter::request(Performance performance) {
  if (performance == standing_ || is_refused_) return {};
  Status status = performance != Performance::kNoVote ? vote(performance) : Status();
  if (!status.ok() && status.error().code() == ErrorCode::kRestarted) return status;
  is_refused_ = !status.ok();
  if (is_refused_) print_line(cat("The NPU may be slow. ", status.error().message()));
  if (is_refused_ || performance == Performance::kNoVote) withdraw();
  return {};
}

// Polling saves waking a core for each reply. The setting applies to the whole process, so it ends with the last
// program that wants it. A v68 refuses it, which does no harm.
void PowerVoter::poll(bool polls) {
  constexpr uint32_t kLongestPolling = 9999;
  static int pollers = 0;
  if (!voter_ || std::exchange(polls_, polls) == polls) return;
  pollers += polls ? 1 : -1;
  if (polls || pollers == 0) cast_vote(*power_, *voter_, {abi::HtpPowerVote::kPolling, polls ? kLongestPolling : 0});
}

Status PowerVoter::vote(Performance performance) {
  constexpr std::string_view kAction = "set the NPU's clocks";
  // ExecuTorch asks for the same wake-up latency of the CPU, and also ignores a refusal.
  constexpr uint32_t kCallLatency = 100;
  if (!voter_) {
    uint32_t voter = 0;
    DGN_TRY(check(library_.call().get_power(&power_), kAction));
    DGN_TRY(check(power_->create_voter(0, 0, &voter), kAction));
    voter_ = voter;
    cast_vote(*power_, voter, {abi::HtpPowerVote::kCallLatency, kCallLatency});
  }
  const uint32_t voter = *voter_;
  poll(performance == Performance::kBurst || performance == Performance::kSustained ||
       performance == Performance::kHighPerformance);
  DGN_TRY(check(cast_vote(*power_, voter, vote_for(performance, voter)), kAction));
  standing_ = performance;
  const auto start = [](void* self) -> void* {
    static_cast<PowerVoter*>(self)->watch();
    return nullptr;
  };
  is_watched_ = is_watched_ || pthread_create(&watcher_, nullptr, start, this) == 0;
  changed_->notify_one();
  return {};
}

void PowerVoter::rest() {
  if (voter_) idle_at_ = std::chrono::steady_clock::now() + kIdleTime;
}

void PowerVoter::withdraw() {
  poll(false);
  if (voter_) {
    cast_vote(*power_, *voter_, vote_for(Performance::kNoVote, *voter_));
    power_->free_voter(*voter_);
  }
  voter_.reset();
  standing_ = Performance::kNoVote;
}

// A run holds the lock throughout, so this never acts during one.
void PowerVoter::watch() {
  auto lock = library_.lock();
  while (!ending_) {
    if (!voter_) {
      changed_->wait(lock);
    } else if (const auto until = idle_at_; std::chrono::steady_clock::now() < until) {
      changed_->wait_until(lock, until);
    } else {
      withdraw();
    }
  }
}

}  // namespace dragonet::qnn
