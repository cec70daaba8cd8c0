// DMA-BUF memory, which the NPU maps instead of copying.
#pragma once

#include <optional>

#include "backends/qnn/api/library.h"

namespace dragonet::qnn {

// Returns nothing if the device lacks rpcmem or has no room. Allocating and freeing both take the library's lock.
std::optional<Buffer> allocate_shared_memory(const Library& library, int64_t bytes);

// The caller of the functions below holds the library's lock.

// A graph's staging area in shared memory, for tensors that lie in ordinary memory. It lasts as long as the graph's
// context.
using Transit = std::span<std::byte>;

// Points each tensor at its registration with `context`. One in ordinary memory goes through `transit`, so that the
// library never needs buffers of its own. Returns false if any tensor is left for the library to copy.
bool use_shared_memory(const Library& library, abi::Handle context, std::span<abi::Tensor> tensors, Transit& transit);
// After a run, copies the outputs out of `transit`. Pass `tensors` as they were before use_shared_memory().
void collect_outputs(std::span<const abi::Tensor> tensors, Transit transit);
// Ends the registrations with a context that is about to be freed.
void leave_shared_memory(abi::Handle context);

}  // namespace dragonet::qnn
