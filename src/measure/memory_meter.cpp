#include "measure/memory_meter.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string_view>

namespace dragonet::measure {
namespace {

constexpr std::string_view kResident = "VmRSS:", kHighWater = "VmHWM:";

int64_t status_bytes(std::string_view field) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> status(std::fopen("/proc/self/status", "re"));
  std::array<char, 256> line{};
  while (status != nullptr && std::fgets(line.data(), line.size(), status.get()) != nullptr) {
    if (std::string_view(line.data()).starts_with(field))
      return std::strtoll(line.data() + field.size(), nullptr, 10) * 1024;
  }
  return 0;
}

}  // namespace

MemoryMeter::MemoryMeter() : first_resident_(status_bytes(kResident)), first_high_water_(status_bytes(kHighWater)) {}

int64_t MemoryMeter::sample() {
  const int64_t growth = std::max<int64_t>(status_bytes(kResident) - first_resident_, 0);
  largest_sample_ = std::max(largest_sample_, growth);
  return growth;
}

int64_t MemoryMeter::peak() {
  sample();
  const int64_t high_water = status_bytes(kHighWater);
  return std::max(largest_sample_, high_water > first_high_water_ ? high_water - first_resident_ : 0);
}

}  // namespace dragonet::measure
