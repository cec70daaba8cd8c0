// Large constants wait in temporary files, so that a compile holds only one copy of a model in memory.
#pragma once

#include "base/bytes.h"

namespace dragonet {

// The same bytes, mapped from a file that has no name. Small ones, and any that no file has room for, stay as they are.
Bytes spilled(const Bytes& bytes);
// Gives back the memory that reading spilled bytes has taken. They can still be read. Others are left alone.
void release_pages(const Bytes& bytes);

}  // namespace dragonet
