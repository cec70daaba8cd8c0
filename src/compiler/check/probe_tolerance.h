// Models how far a correct device may differ from the simulation, and derives a self-test probe's tolerance from that.
#pragma once

#include <optional>

#include "compiler/trial/trace.h"
#include "format/schema.h"

namespace dragonet {

// How far a correct accelerator may stray from the simulation in one result.
struct Jitter {
  double relative = 0, absolute = 0;
  bool keeps_zeros = true;
};

// The relative part is worth eight roundings, since a GPU also rounds its accumulators. The absolute part allows an NPU
// to flush fp16's subnormal numbers to zero.
inline constexpr Jitter kFp16Jitter{0x1p-8, 0x1p-14};

// Returns the tensor with pseudo-random errors added, which depend only on `id` and the position.
Result<Tensor> jittered(const Tensor& tensor, const Jitter& jitter, ValueId id);

// An NPU may keep an 8-bit softmax's weights in 16 bits. Uniform weights all round the same way, so that difference
// adds up in their sum, whereas jitter would cancel.
void widen_softmax_weights(const Graph& graph, Roundings& roundings);

// Returns the checksums to expect of a result. Returns nothing unless a correct device is sure to meet them, and a
// result of zeros is sure not to.
std::optional<schema::Expectation> expectation_for(const TensorView& simulated, const TensorView& strayed);

}  // namespace dragonet
