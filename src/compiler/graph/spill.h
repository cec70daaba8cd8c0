// Spilling moves large constants to temporary files, so that a compile holds only one copy of a model in memory.
#pragma once

#include "base/bytes.h"

namespace dragonet {

// Returns the same bytes, mapped from an unlinked temporary file. Returns `bytes` itself if it is small, or if the file
// cannot be written.
Bytes spilled(const Bytes& bytes);
// Frees the memory that reading spilled bytes has paged in. They stay readable. Does nothing for other bytes.
void release_pages(const Bytes& bytes);

}  // namespace dragonet
