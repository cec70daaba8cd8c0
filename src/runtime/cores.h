// Finds the cores that are worth computing on. Every operator waits for its slowest thread, and a phone's little cores
// take three or four times as long for a task.
#pragma once

#include <cstdint>

namespace dragonet {

// Linux describes each core in a subfolder of this one.
inline constexpr const char* kCoresFolder = "/sys/devices/system/cpu";

// Returns the number at the start of a core's file in `folder`, or 0 if the file is missing or may not be read.
uint64_t read_core_file(const char* folder, int core, const char* name);

// Returns the performance cores among those `allowed`. Both are masks with a bit for each core. `folder` is
// kCoresFolder except in tests. If only little cores are allowed, or nothing is known about the cores, it returns
// `allowed`.
uint32_t performance_cores(const char* folder, uint32_t allowed);

// Returns the number of performance cores that the calling thread may run on, or 0 if all of its cores are such.
int count_performance_cores();

// Keeps the calling thread off the little cores, if there are more than `worker` performance cores. Linux would
// otherwise wake a sleeping thread on a little core, and move it only after tens of milliseconds of work.
void keep_to_performance_cores(int worker);

}  // namespace dragonet
