#include "media/audio/mono_stream.h"

#include <cmath>

namespace dragonet::audio {
namespace {

// This limit accepts floats that hold unscaled 32-bit samples, and keeps the power spectrum from overflowing.
constexpr float kLargestSample = 0x1p32F;

// Two channels count as opposed once their difference has this many times the energy of their sum, and until its energy
// is the smaller again. Ordinary stereo, however wide, stays far below this ratio.
constexpr double kOpposedRatio = 10;
constexpr double kMemorySeconds = 0.5, kPatienceSeconds = 0.01;
// This is added to both energies, which during silence would otherwise decay to slow subnormal numbers.
constexpr double kLeastEnergy = 1e-30;

}  // namespace

Polarity::Polarity(int64_t sample_rate)
    : decay_(std::exp(-1 / (kMemorySeconds * static_cast<double>(sample_rate)))),
      patience_(std::llround(kPatienceSeconds * static_cast<double>(sample_rate))) {}

float Polarity::add(float left, float right) {
  const float sum = left + right;
  const float difference = left - right;
  sum_energy_ = sum_energy_ * decay_ + sum * sum + kLeastEnergy;
  difference_energy_ = difference_energy_ * decay_ + difference * difference + kLeastEnergy;
  const bool seems_opposed = difference_energy_ > (is_opposed_ ? 1 : kOpposedRatio) * sum_energy_;
  doubted_ = seems_opposed == is_opposed_ ? 0 : doubted_ + 1;
  if (doubted_ > patience_) {
    is_opposed_ = seems_opposed;
    doubted_ = 0;
  }
  return is_opposed_ ? difference : sum;
}

Result<MonoStream> MonoStream::make(int64_t from_rate, int64_t channels, int64_t to_rate) {
  DGN_REQUIRE(channels >= 1 && channels <= kMaxChannels, "a recording must have from 1 to ", kMaxChannels,
              " channels, not ", channels);
  MonoStream made;
  made.channels_ = channels;
  DGN_LET(made.resampler_, Resampler::make(from_rate, to_rate));
  made.polarity_ = Polarity(from_rate);
  return made;
}

Status MonoStream::push(const TensorView& samples, std::vector<float>& results) {
  const DType dtype = samples.type.dtype;
  DGN_REQUIRE(dtype != DType::kBool && dtype != DType::kInt64,
              "samples must be floats, or integers of up to 32 bits, not ", dtype);
  const float full_scale = is_float(dtype) ? 1 : std::ldexp(1.0F, static_cast<int>(8 * size_of(dtype) - 1));
  const float silence = dtype == DType::kUInt8 || dtype == DType::kUInt16 ? full_scale : 0;
  const float scale = 1 / (full_scale * static_cast<float>(channels_));
  floats_.resize(samples.type.elements());
  if (floats_.empty()) return {};
  convert(samples, {{DType::kFloat32, samples.shape()}, reinterpret_cast<std::byte*>(floats_.data())});
  size_t mixed = 0;
  for (const float sample : floats_) {
    DGN_REQUIRE(std::abs(sample) <= kLargestSample, "the recording has a sample of ", sample,
                "; samples should be from -1 to 1");
    sum_ = channels_ == 2 && summed_ == 1 ? polarity_.add(sum_, sample - silence) : sum_ + (sample - silence);
    if (++summed_ < channels_) continue;
    floats_[mixed++] = std::exchange(sum_, 0) * scale;
    summed_ = 0;
  }
  resampler_.push(std::span(floats_).first(mixed), results);
  return {};
}

}  // namespace dragonet::audio
