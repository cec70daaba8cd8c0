#include <sched.h>

#include <algorithm>
#include <cstdio>

#include "backends/cpu/isa/isa.h"
#include "base/result.h"

namespace dragonet::cpu {
namespace {

// That of the last core that this process may use, as a phone lists its large cores last. 0 if the system does not say.
int64_t reported_kilobytes() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 0;
  int core = CPU_SETSIZE - 1;
  while (core > 0 && !CPU_ISSET(core, &allowed)) --core;
  FILE* file = std::fopen(cat("/sys/devices/system/cpu/cpu", core, "/cache/index2/size").c_str(), "re");
  if (file == nullptr) return 0;
  char text[16] = {};
  const bool was_read = std::fgets(text, sizeof text, file) != nullptr;
  static_cast<void>(std::fclose(file));
  return was_read ? std::strtol(text, nullptr, 10) : 0;
}

}  // namespace

int64_t cache_bytes() {
  // Many phones do not say, and their middle cores have 512 KB. A cache of over 2 MB is shared by several cores.
  static const int64_t kKilobytes = reported_kilobytes();
  return (kKilobytes > 0 ? std::clamp<int64_t>(kKilobytes, 256, 2048) : 512) << 10;
}

}  // namespace dragonet::cpu
