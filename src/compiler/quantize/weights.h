// Runs GPTQ over a model's layers, and caches the quantized weights.
#pragma once

#include <set>

#include "compiler/graph/constant_pool.h"
#include "compiler/quantize/samples.h"
#include "compiler/quantize/weight_quantization.h"

namespace dragonet::quantize {

// Layers that share a weight, in any graph, also share its quantized form.
class Weights {
 public:
  // Returns the formats that a node's weight may be needed in, or none if it gets no GPTQ.
  using Formats = std::function<std::set<WeightFormat>(int method, const Node& node)>;

  // Quantizes the layers' weights with GPTQ. `samples` has an entry for each of the model's graphs.
  Status tune(std::span<const Samples> samples, const Formats& formats);
  // Returns the weight as tune() quantized it, or else rounded to nearest. Returns null if it has a NaN or an infinity.
  Result<std::shared_ptr<const QuantizedWeight>> get(const Graph& graph, ValueId weight, const WeightFormat& format,
                                                     const MatrixLoops& loops);

 private:
  // Returns a key that is equal for equal weights.
  int identity(const Graph& graph, ValueId weight);
  Status quantize(const Graph& graph, ValueId weight, const std::set<WeightFormat>& formats, LayerMoments* moments,
                  const MatrixLoops& loops, Threads threads);

  ConstantPool contents_;
  std::vector<Bytes> seen_;  // Keeps the bytes alive, so that no other weight can get the same address.
  std::map<std::pair<const std::byte*, int64_t>, ConstantId> by_address_;
  std::map<std::pair<ConstantId, std::string>, int> identities_;
  // These keys are negative, to differ from the others.
  std::map<std::shared_ptr<const StoredWeight>, int> stored_identities_;
  std::map<std::pair<int, WeightFormat>, std::shared_ptr<const QuantizedWeight>> quantized_;
};

}  // namespace dragonet::quantize
