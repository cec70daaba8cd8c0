// Copies a program's file into the process's memory, so that overwriting or truncating the file cannot affect it.
#pragma once

#include <string>

#include "base/bytes.h"

namespace dragonet {

// Each part is read when it is fetched, so a variant that is not loaded takes no memory. A fetch fails if the file has
// changed by then. A file that cannot be written to is mapped instead. A negative `size` means the rest of the file.
Result<Bytes> copy_on_demand(int fd, int64_t offset = 0, int64_t size = -1);
Result<Bytes> copy_on_demand(const std::string& path);

}  // namespace dragonet
