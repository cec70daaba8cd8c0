#pragma once

#include <set>

#include "compiler/graph/constant_pool.h"
#include "compiler/quantize/samples.h"
#include "compiler/quantize/weight_rounding.h"

namespace dragonet::quantize {

// A model's rounded weights. Layers that share a weight, in any graph, share its codes.
class Weights {
 public:
  // The formats that a node's weight may be wanted in; none if it stays in floats.
  using Formats = std::function<std::set<WeightFormat>(int method, const Node& node)>;

  // Rounds the layers' weights with regard to their inputs. There are Samples for each of the model's graphs.
  Status tune(std::span<const Samples> samples, const Formats& formats);
  // As `tune` left it, or else rounded to the nearest steps. Null if it has a NaN or an infinity.
  Result<std::shared_ptr<const QuantizedWeight>> get(const Graph& graph, ValueId weight, const WeightFormat& format,
                                                     const MatrixLoops& loops);

 private:
  // Equal for equal weights.
  int identity(const Graph& graph, ValueId weight);
  Status round(const Graph& graph, ValueId weight, const std::set<WeightFormat>& formats, LayerMoments* moments,
               const MatrixLoops& loops, Threads threads);

  ConstantPool contents_;
  std::vector<Bytes> seen_;  // Kept, so that an address stays theirs.
  std::map<std::pair<const std::byte*, int64_t>, ConstantId> by_address_;
  std::map<std::pair<ConstantId, std::string>, int> identities_;
  std::map<std::shared_ptr<const StoredWeight>, int> stored_identities_;  // Negative.
  std::map<std::pair<int, WeightFormat>, std::shared_ptr<const QuantizedWeight>> rounded_;
};

}  // namespace dragonet::quantize
