#include "backends/qnn/run/power.h"

namespace dragonet::qnn {
namespace {

// Voltage corners, which set the clocks, from slow to fast.
constexpr uint32_t kLowCorner = 0x40;
constexpr uint32_t kNominalPlusCorner = 0x70;
constexpr uint32_t kTurboCorner = 0x80;
constexpr uint32_t kHighestCorner = 0xa0;
constexpr uint32_t kFavourSpeed = 0x10;

abi::HtpPowerVote vote_for(Performance performance, uint32_t voter) {
  const auto vote = [&](uint32_t corner, uint32_t wake_latency_us, bool scaling) {
    return abi::HtpPowerVote{.voter = voter,
                             .scaling = scaling ? 1U : 0U,
                             .mode = kFavourSpeed,
                             .wake_latency_us = wake_latency_us,
                             .bus_corners = {corner, corner, corner},
                             .core_corners = {corner, corner, corner}};
  };
  switch (performance) {
    case Performance::kBurst: return vote(kHighestCorner, 40, false);
    case Performance::kSustained: return vote(kTurboCorner, 100, false);
    case Performance::kBalanced: return vote(kNominalPlusCorner, 1000, true);
    default: return vote(kLowCorner, 1000, true);
  }
}

}  // namespace

Status PowerVoter::request(const Library& library, Performance performance) {
  if (performance == standing_) return {};
  if (performance == Performance::kDefault) {
    withdraw();
    return {};
  }
  constexpr std::string_view kAction = "set the NPU's clocks";
  if (!voter_) {
    uint32_t voter = 0;
    DGN_TRY(check(library.call().get_power(&power_), kAction));
    DGN_TRY(check(power_->create_voter(0, 0, &voter), kAction));
    voter_ = voter;
  }
  const abi::HtpPowerVote vote = vote_for(performance, *voter_);
  const std::array<const abi::HtpPowerVote*, 2> votes = {&vote, nullptr};
  DGN_TRY(check(power_->vote(*voter_, votes.data()), kAction));
  standing_ = performance;
  return {};
}

void PowerVoter::withdraw() {
  if (voter_) power_->free_voter(*voter_);
  voter_.reset();
  standing_ = Performance::kDefault;
}

}  // namespace dragonet::qnn
