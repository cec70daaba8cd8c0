#include "runtime/cores.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "support.h"

namespace dragonet::test {
namespace {

// What sysfs shows for a cluster of identical cores. A null or a 0 stands for a missing file.
struct Cluster {
  int cores;
  const char* midr;
  int megahertz, capacity;
};

struct CoreLayout {
  const char* name;
  std::vector<Cluster> clusters;
  uint32_t expected;
};

constexpr const char* kA53 = "0x00000000410fd034";
constexpr const char* kA55 = "0x00000000412fd050";
constexpr const char* kA510 = "0x00000000411fd461";
constexpr const char* kA520 = "0x00000000410fd801";
constexpr const char* kA76 = "0x00000000414fd0b0";
constexpr const char* kA78 = "0x00000000411fd411";
constexpr const char* kA710 = "0x00000000412fd470";
constexpr const char* kA715 = "0x00000000411fd4d0";
constexpr const char* kA720 = "0x00000000410fd811";
constexpr const char* kX2 = "0x00000000412fd480";
constexpr const char* kX3 = "0x00000000411fd4e0";
constexpr const char* kX4 = "0x00000000410fd821";
constexpr const char* kOryon = "0x00000000514f0014";
constexpr const char* kKryoSilver = "0x0000000051af8014";
constexpr const char* kKryoGold = "0x0000000051af8002";

// The designs and clocks are the chips' published values. Capacities vary a little between Linux kernels.
const CoreLayout kPhones[] = {
    {"8 Gen 1", {{4, kA510, 1785, 261}, {3, kA710, 2496, 861}, {1, kX2, 2995, 1024}}, 0xf0},
    {"8 Gen 2", {{3, kA510, 2016, 326}, {2, kA715, 2803, 855}, {2, kA710, 2803, 855}, {1, kX3, 3187, 1024}}, 0xf8},
    {"8 Gen 3", {{2, kA520, 2265, 379}, {3, kA720, 3148, 923}, {2, kA720, 2956, 867}, {1, kX4, 3302, 1024}}, 0xfc},
    {"8 Elite", {{6, kOryon, 3532, 792}, {2, kOryon, 4320, 1024}}, 0xff},
    {"7 Gen 3", {{4, kA510, 1804, 380}, {3, kA715, 2400, 934}, {1, kA715, 2630, 1024}}, 0xf0},
    {"778G", {{4, kA55, 1804, 405}, {4, kA78, 2400, 1024}}, 0xf0},
    {"RK3588", {{4, kA55, 1800, 405}, {2, kA76, 2256, 1003}, {2, kA76, 2304, 1024}}, 0xf0},
};

uint32_t chosen_among(const std::vector<Cluster>& clusters, uint32_t allowed = ~0U) {
  namespace fs = std::filesystem;
  const fs::path folder = fs::path(testing::TempDir()) / cat("dragonet-cores-", getpid());
  int core = 0;
  for (const Cluster& cluster : clusters) {
    for (int i = 0; i < cluster.cores; ++i) {
      const fs::path own = folder / cat("cpu", core++);
      fs::create_directories(own / "regs/identification");
      fs::create_directories(own / "cpufreq");
      if (cluster.midr != nullptr) std::ofstream(own / "regs/identification/midr_el1") << cluster.midr << "\n";
      if (cluster.megahertz > 0) std::ofstream(own / "cpufreq/cpuinfo_max_freq") << cluster.megahertz * 1000 << "\n";
      if (cluster.capacity > 0) std::ofstream(own / "cpu_capacity") << cluster.capacity << "\n";
    }
  }
  const uint32_t chosen = performance_cores(folder.c_str(), allowed & ((1U << core) - 1));
  fs::remove_all(folder);
  return chosen;
}

TEST(Cores, LittleCoresAreRecognizedByDesignOrCapacity) {
  for (const CoreLayout& phone : kPhones) {
    EXPECT_EQ(chosen_among(phone.clusters), phone.expected) << phone.name;
    std::vector<Cluster> no_capacity = phone.clusters;
    for (Cluster& cluster : no_capacity) cluster.capacity = 0;
    EXPECT_EQ(chosen_among(no_capacity), phone.expected) << phone.name;
    std::vector<Cluster> no_design = phone.clusters;
    for (Cluster& cluster : no_design) cluster.midr = nullptr;
    EXPECT_EQ(chosen_among(no_design), phone.expected) << phone.name;
  }
  // The Snapdragon 662's little cores have over half the capacity of the others.
  EXPECT_EQ(chosen_among({{4, kKryoSilver, 1804, 573}, {4, kKryoGold, 2016, 1024}}), 0xf0U);
}

TEST(Cores, AllCountIfTheyAreAlikeOrUnknown) {
  EXPECT_EQ(chosen_among({{4, kA53, 1200, 1024}}), 0xfU);
  EXPECT_EQ(chosen_among({{8, nullptr, 0, 0}}), 0xffU);
  // An x86 has no MIDR register, and its compact cores are fast enough to use.
  EXPECT_EQ(chosen_among({{4, nullptr, 5100, 0}, {8, nullptr, 3300, 0}}), 0xfffU);
  EXPECT_EQ(chosen_among({{2, nullptr, 0, 0}, {2, kA78, 2400, 1024}}), 0xfU);
  EXPECT_EQ(performance_cores("/nowhere", 0x35), 0x35U);
}

TEST(Cores, OnlyAllowedCoresCount) {
  const std::vector<Cluster>& gen2 = kPhones[1].clusters;
  EXPECT_EQ(chosen_among(gen2, 0x07), 0x07U);
  EXPECT_EQ(chosen_among(gen2, 0x7f), 0x78U);
  EXPECT_EQ(chosen_among(gen2, 0x80), 0x80U);
}

}  // namespace
}  // namespace dragonet::test
