#include "runtime/cores.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <cstdlib>

namespace dragonet {
namespace {

constexpr int kMostUnevenCores = 32;

// In-order designs count as little whatever their clock, which may equal that of the large cores.
bool runs_in_order(uint64_t midr) {
  // Each entry is an implementer and a part number: Arm's Cortex-A53, A35, A55, A510, A520 and A320, and Qualcomm's
  // Kryo Silvers.
  constexpr std::array<uint32_t, 9> kDesigns = {0x41d03, 0x41d04, 0x41d05, 0x41d46, 0x41d80,
                                                0x41d8f, 0x51801, 0x51803, 0x51805};
  return std::ranges::count(kDesigns, ((midr >> 12) & 0xff000) | ((midr >> 4) & 0xfff)) > 0;
}

// Returns 0 if every allowed core is a performance core. A build without the CPU backend gains nothing from this, so it
// leaves the code out.
uint32_t own_performance_cores() {
#if defined(__linux__) && defined(DRAGONET_CPU)
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) != 0) return 0;
  uint32_t allowed = 0;
  for (int core = 0; core < kMostUnevenCores; ++core) allowed |= CPU_ISSET(core, &set) ? 1U << core : 0;
  // A machine with more cores is a server, whose cores are alike.
  if (std::popcount(allowed) != CPU_COUNT(&set)) return 0;
  const uint32_t chosen = performance_cores(kCoresFolder, allowed);
  return chosen != allowed ? chosen : 0;
#else
  return 0;
#endif
}

}  // namespace

uint64_t read_core_file(const char* folder, int core, const char* name) {
  std::array<char, 512> text{};
  if (std::snprintf(text.data(), text.size(), "%s/cpu%d/%s", folder, core, name) >= std::ssize(text)) return 0;
  std::FILE* file = std::fopen(text.data(), "re");
  if (file == nullptr) return 0;
  const bool has_line = std::fgets(text.data(), text.size(), file) != nullptr;
  static_cast<void>(std::fclose(file));
  return has_line ? std::strtoull(text.data(), nullptr, 0) : 0;
}

uint32_t performance_cores(const char* folder, uint32_t allowed) {
  std::array<uint64_t, kMostUnevenCores> capacities{};
  std::array<uint64_t, kMostUnevenCores> clocks{};
  uint32_t chosen = 0;
  for (int core = 0; core < kMostUnevenCores; ++core) {
    if (((allowed >> core) & 1) == 0) continue;
    const uint64_t midr = read_core_file(folder, core, "regs/identification/midr_el1");
    if (runs_in_order(midr)) continue;
    chosen |= 1U << core;
    capacities[core] = read_core_file(folder, core, "cpu_capacity");
    clocks[core] = read_core_file(folder, core, "cpufreq/cpuinfo_max_freq");
  }
  const auto& strengths = std::ranges::max(capacities) > 0 ? capacities : clocks;
  for (int core = 0; core < kMostUnevenCores; ++core) {
    if (strengths[core] > 0 && 2 * strengths[core] < std::ranges::max(strengths)) chosen &= ~(1U << core);
  }
  return chosen != 0 ? chosen : allowed;
}

int count_performance_cores() { return std::popcount(own_performance_cores()); }

void keep_to_performance_cores([[maybe_unused]] int worker) {
#if defined(__linux__)
  const uint32_t chosen = own_performance_cores();
  if (chosen == 0 || worker >= std::popcount(chosen)) return;
  cpu_set_t set;
  CPU_ZERO(&set);
  for (int core = 0; core < kMostUnevenCores; ++core) {
    if (((chosen >> core) & 1) != 0) CPU_SET(core, &set);
  }
  // The worker gets the whole set, so Linux still balances it. If Android later takes those cores from the app, the
  // kernel moves the thread to the app's others.
  sched_setaffinity(0, sizeof set, &set);
#endif
}

}  // namespace dragonet
