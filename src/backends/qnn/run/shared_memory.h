// DMA-BUF memory, which the NPU maps instead of copying.
#pragma once

#include <optional>

#include "backends/qnn/api/library.h"

namespace dragonet::qnn {

// Nothing, if the device has no rpcmem or that has no room. Making and freeing it both take the library's lock.
std::optional<Buffer> allocate_shared_memory(const Library& library, int64_t bytes);

// The two below need the lock.

// Points each tensor whose data lies in shared memory at its registration with `context` instead.
void use_shared_memory(const Library& library, abi::Handle context, std::span<abi::Tensor> tensors);
// Ends the registrations with a context that is about to be freed.
void leave_shared_memory(abi::Handle context);

}  // namespace dragonet::qnn
