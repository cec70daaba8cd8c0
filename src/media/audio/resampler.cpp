#include "media/audio/resampler.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

#include "base/dims.h"

namespace dragonet::audio {
namespace {

// With these the response is flat to 0.95 of the lower Nyquist frequency, and 80 dB down from 1.04 of it. The highest
// mel band reaches that frequency, and a filter that ended below it would weaken the band and change words.
constexpr double kCutoff = 0.995, kKaiserBeta = 8, kZeroCrossings = 60;
// Interpolating between this many filters for each sample of the lower rate keeps the error under -100 dB.
constexpr double kPhasesPerSample = 512;
// Separate sums let the compiler vectorize a dot product without reordering it.
constexpr int64_t kPartialSums = 16;

// libc++ lacks std::cyl_bessel_i.
double bessel_i0(double x) {
  double sum = 1;
  double term = 1;
  for (int k = 1; term > 1e-12 * sum; ++k) sum += term *= x * x / (4 * k * k);
  return sum;
}

// `offset` is measured in zero crossings. The result is not normalized.
double windowed_sinc(double offset) {
  const double share = offset / kZeroCrossings;
  if (std::abs(share) >= 1) return 0;
  const double angle = std::numbers::pi * offset;
  return (offset == 0 ? 1 : std::sin(angle) / angle) * bessel_i0(kKaiserBeta * std::sqrt(1 - share * share));
}

float dot_product(const float* a, const float* b, int64_t count) {
  std::array<float, kPartialSums> sums{};
  for (int64_t i = 0; i < count; i += kPartialSums) {
#pragma GCC unroll 16
    for (int64_t lane = 0; lane < kPartialSums; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

}  // namespace

Result<Resampler> Resampler::make(int64_t from_rate, int64_t to_rate) {
  for (const int64_t rate : {from_rate, to_rate}) {
    DGN_REQUIRE(rate >= kMinSampleRate && rate <= kMaxSampleRate, "the sample rate must be from ", kMinSampleRate,
                " to ", kMaxSampleRate, " Hz, not ", rate);
  }
  Resampler made;
  if (from_rate == to_rate) return made;
  made.up_ = to_rate / std::gcd(from_rate, to_rate);
  made.down_ = from_rate / std::gcd(from_rate, to_rate);
  const double narrowing = std::min(1.0, static_cast<double>(to_rate) / static_cast<double>(from_rate));
  const double bandwidth = kCutoff * narrowing;
  made.taps_ = divide_up(std::llround(2 * kZeroCrossings / bandwidth) + 2, kPartialSums) * kPartialSums;
  made.phases_ = std::min<int64_t>(made.up_, std::llround(kPhasesPerSample * narrowing) + 1);
  const int64_t middle = made.taps_ / 2 - 1;
  const double gain = bandwidth / bessel_i0(kKaiserBeta);
  for (int64_t phase = 0; phase <= made.phases_; ++phase) {
    const double shift = static_cast<double>(phase) / static_cast<double>(made.phases_);
    for (int64_t tap = 0; tap < made.taps_; ++tap) {
      const double offset = static_cast<double>(tap - middle) - shift;
      made.filters_.push_back(static_cast<float>(gain * windowed_sinc(offset * bandwidth)));
    }
  }
  made.inputs_.assign(middle, 0);
  return made;
}

float Resampler::next_result() const {
  const float* filter = filters_.data() + remainder_ * phases_ / up_ * taps_;
  const float result = dot_product(filter, inputs_.data() + first_, taps_);
  const int64_t beyond = remainder_ * phases_ % up_;
  if (beyond == 0) return result;
  return std::lerp(result, dot_product(filter + taps_, inputs_.data() + first_, taps_),
                   static_cast<float>(beyond) / static_cast<float>(up_));
}

void Resampler::push(std::span<const float> samples, std::vector<float>& results) {
  std::vector<float>& destination = up_ == down_ ? results : inputs_;
  destination.insert(destination.end(), samples.begin(), samples.end());
  if (up_ == down_) return;
  // A step is shorter than the filter, so `first_` stays within the inputs.
  while (first_ + taps_ <= std::ssize(inputs_)) {
    results.push_back(next_result());
    first_ += (remainder_ + down_) / up_;
    remainder_ = (remainder_ + down_) % up_;
  }
  inputs_.erase(inputs_.begin(), inputs_.begin() + std::exchange(first_, 0));
}

void Resampler::finish(std::vector<float>& results) { push(std::vector<float>(taps_ / 2), results); }

}  // namespace dragonet::audio
