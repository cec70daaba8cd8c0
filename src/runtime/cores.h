// Which of a processor's cores are worth computing on. Every operator ends with its slowest thread, and a phone's
// little cores take three or four times as long over a task.
#pragma once

#include <cstdint>

namespace dragonet {

// Takes and gives a bit for each core. `folder` is Linux's /sys/devices/system/cpu. If only little cores are allowed,
// or nothing is known of them, it gives them all.
uint32_t performance_cores(const char* folder, uint32_t allowed);

// The number of performance cores that the calling thread may run on, or 0 if that is all of its cores.
int count_performance_cores();

// Keeps the calling thread off the little cores, if the others have room for a worker of this number. Otherwise Linux
// wakes a thread that has slept on a little core, and moves it only after tens of milliseconds of work.
void keep_to_performance_cores(int worker);

}  // namespace dragonet
