#pragma once

#include "compiler/quantize/moments.h"

namespace dragonet::quantize {

struct WeightFormat {
  int64_t bits = 8;
  bool blocks = false;

  auto operator<=>(const WeightFormat&) const = default;
};

// Axis 1 moved to the end, which leaves a matrix as it is.
Result<Tensor> channels_last(const Tensor& weight);

// Rounds a weight that is in PyTorch's layout, once for each format.
//
// With `moments`, which it uses up, each error is made up for by the weights that are rounded after it, as far as their
// inputs go together (Frantar et al., GPTQ, in the form of Chee et al., QuIP), and the mean error goes into the bias.
Result<std::vector<QuantizedWeight>> round_weight(const Tensor& weight, std::span<const WeightFormat> formats,
                                                  LayerMoments* moments, const MatrixLoops& loops, Threads threads);

}  // namespace dragonet::quantize
