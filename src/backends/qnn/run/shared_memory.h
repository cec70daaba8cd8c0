// DMA-BUF memory, which the NPU maps instead of copying.
#pragma once

#include <optional>

#include "backends/qnn/api/library.h"

namespace dragonet::qnn {

// Nothing, if the device has no rpcmem or that has no room. Making and freeing it both take the library's lock.
std::optional<Buffer> allocate_shared_memory(const Library& library, int64_t bytes);

// Those below need the lock.

// One graph's shared memory for the tensors that lie elsewhere. It lasts as long as the graph's context.
using Transit = std::span<std::byte>;

// Points each tensor at its registration with `context`. One in ordinary memory goes through `transit`, so that the
// library never needs buffers of its own. Returns false if any tensor is left for the library to copy.
bool use_shared_memory(const Library& library, abi::Handle context, std::span<abi::Tensor> tensors, Transit& transit);
// After the run, hands back the outputs that went through `transit`. `tensors` are as they were before.
void collect_outputs(std::span<const abi::Tensor> tensors, Transit transit);
// Ends the registrations with a context that is about to be freed.
void leave_shared_memory(abi::Handle context);

}  // namespace dragonet::qnn
