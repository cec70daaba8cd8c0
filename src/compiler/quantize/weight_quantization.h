// Quantizes one weight to 8 or 4 bits, symmetrically, with a scale for each output channel and optionally a multiplier
// for each block of 32.
#pragma once

#include "compiler/quantize/moments.h"

namespace dragonet::quantize {

struct WeightFormat {
  int64_t bits = 8;
  bool blocks = false;

  auto operator<=>(const WeightFormat&) const = default;
};

// Moves axis 1 to the end, which leaves a matrix unchanged.
Result<Tensor> channels_last(const Tensor& weight);

// Quantizes a weight that is in PyTorch's layout, once for each format.
//
// Without `moments`, it rounds to nearest. With them, it uses GPTQ (Frantar et al.) in the LDLQ form of QuIP (Chee et
// al.): each weight's error is compensated by the weights quantized after it, as far as their inputs are correlated.
// The remaining mean error goes into the bias (bias correction). This consumes `moments`.
Result<std::vector<QuantizedWeight>> quantize_weight(const Tensor& weight, std::span<const WeightFormat> formats,
                                                     LayerMoments* moments, const MatrixLoops& loops, Threads threads);

}  // namespace dragonet::quantize
