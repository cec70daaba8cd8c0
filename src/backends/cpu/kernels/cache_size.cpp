#include <sched.h>

#include <algorithm>

#include "backends/cpu/isa/isa.h"
#include "runtime/cores.h"

namespace dragonet::cpu {
namespace {

// Returns the L2 size of the last core that this process may use, because a phone lists its large cores last. Returns 0
// if the system does not report it.
int64_t reported_kilobytes() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 0;
  int core = CPU_SETSIZE - 1;
  while (core > 0 && !CPU_ISSET(core, &allowed)) --core;
  return static_cast<int64_t>(read_core_file(kCoresFolder, core, "cache/index2/size"));
}

}  // namespace

int64_t cache_bytes() {
  // Many phones report nothing, and their middle cores have 512 KB. A cache of over 2 MB is shared by several cores.
  static const int64_t kKilobytes = reported_kilobytes();
  return (kKilobytes > 0 ? std::clamp<int64_t>(kKilobytes, 256, 2048) : 512) << 10;
}

}  // namespace dragonet::cpu
