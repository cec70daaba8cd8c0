#pragma once

#include <cstdint>

namespace dragonet::measure {

// Measures how this process's resident memory grows after construction. The NPU's own memory is not included.
// Every figure is 0 if /proc/self/status cannot be read.
class MemoryMeter {
 public:
  MemoryMeter();

  // Returns the growth in bytes up to now, and records it as a candidate for the peak.
  int64_t sample();
  // Returns the largest growth in bytes. Linux's high-water mark covers the process's whole life, so it is used only
  // if it has risen since construction. In an app that once used more memory, the largest sample is used instead.
  int64_t peak();

 private:
  int64_t first_resident_, first_high_water_;
  int64_t largest_sample_ = 0;
};

}  // namespace dragonet::measure
