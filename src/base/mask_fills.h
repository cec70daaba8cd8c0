// What the size of a mask's fill means for a row of scores that it hides wholly.
#pragma once

#include <bit>
#include <cstdint>

namespace dragonet {

// In fp16, a score that is added to a smaller fill is still right to a 16th.
inline constexpr double kLeastHarmfulFill = 128;
// In fp32, a score that is added to a fill up to this size keeps three bits after the point.
inline constexpr double kLargestKeepingFill = 0x1p20;
// From this size on, the sum is the fill alone for any score under 32, so PyTorch averages the row's keys.
inline constexpr double kLeastAbsorbingFill = 0x1p29;

// Maps the fills that do not absorb scores to fills above -16384, in the same order. An accelerator saturates larger
// masks to that number, and can then still tell the two kinds apart. A softmax gives a hidden key 0 either way.
inline double compressed_fill(double fill) {
  constexpr double kLargestUnchanged = 12288;
  const bool changes = -fill > kLargestUnchanged && -fill < kLeastAbsorbingFill;
  // A double's bits grow by 2^52 for each doubling, and so serve as a logarithm that needs no libm on the device.
  const auto bits = [](double x) { return static_cast<double>(std::bit_cast<uint64_t>(x)); };
  return changes ? -kLargestUnchanged - 256 * (bits(-fill) - bits(kLargestUnchanged)) * 0x1p-52 : fill;
}

}  // namespace dragonet
