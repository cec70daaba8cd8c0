// An additive attention mask hides a score by adding a large negative "fill". When a whole row is masked, the result
// depends on the fill's magnitude, because the addition rounds the scores. These are the thresholds.
#pragma once

#include <bit>
#include <cstdint>

namespace dragonet {

// Below this magnitude, score + fill is still accurate to 1/16 in fp16.
inline constexpr double kLeastHarmfulFill = 128;
// Up to this magnitude, score + fill keeps three fractional bits in fp32.
inline constexpr double kLargestKeepingFill = 0x1p20;
// From this magnitude on, the fill absorbs any score under 32 in fp32, so PyTorch weights the row's keys equally.
inline constexpr double kLeastAbsorbingFill = 0x1p29;

// Maps the fills that do not absorb scores to values above -16384, keeping their order. An accelerator saturates larger
// fills to -16384, so the two kinds stay distinct. Softmax gives a masked key a weight of 0 either way.
inline double compressed_fill(double fill) {
  constexpr double kLargestUnchanged = 12288;
  const bool changes = -fill > kLargestUnchanged && -fill < kLeastAbsorbingFill;
  // A double's bits grow by 2^52 for each doubling, and so serve as a logarithm that needs no libm on the device.
  const auto bits = [](double x) { return static_cast<double>(std::bit_cast<uint64_t>(x)); };
  return changes ? -kLargestUnchanged - 256 * (bits(-fill) - bits(kLargestUnchanged)) * 0x1p-52 : fill;
}

}  // namespace dragonet
