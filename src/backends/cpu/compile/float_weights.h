#pragma once

#include <map>

#include "backends/cpu/run/schema.h"
#include "compiler/graph/constant_pool.h"
#include "compiler/graph/rewriter.h"

namespace dragonet::cpu {

bool have_same_bytes(const Tensor& a, const Tensor& b);

// Packs the float weights of a variant's partitions, so that each weight is stored once, however they use it.
class FloatWeights {
 public:
  // Both arguments must outlive this object.
  FloatWeights(std::span<const Graph> partitions, ConstantPool& pool) : partitions_(partitions), pool_(pool) {}

  // If an embedding table is also a layer's weight, makes its lookups read that layer's panels.
  Status tie_lookups(Graph& graph);
  // Replaces each layer's constant weight with its packed form, and returns a step for each node. The graph then fails
  // verification, because only the steps record the packing. `merged_groups` is what merge_narrow_groups returned.
  Result<std::vector<StepData>> pack(Graph& graph, const std::map<ValueId, int64_t>& merged_groups);

 private:
  struct Panels {
    Shape weight_shape;
    Tensor stored;
  };
  struct Stored {
    Tensor panels;
    bool transposed = false;
  };

  std::optional<Packing> packing_as_weight(const Graph& graph, ValueId table) const;
  Status tie_lookup(Rewriter& rewriter, const Node& node);
  Result<Stored> store(const Tensor& weight, const WeightLayout& layout, Packing packing);

  std::span<const Graph> partitions_;
  ConstantPool& pool_;
  std::vector<Panels> panels_;  // The panels that a transposed weight may share.
};

}  // namespace dragonet::cpu
