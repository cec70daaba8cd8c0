// Quantized attention over a paged cache: 16-bit queries and attention weights times 8-bit keys and values.
#pragma once

#include "backends/qnn/compile/writer.h"
#include "compiler/assemble/backend_compiler.h"
#include "ops/cache.h"

namespace dragonet::qnn {

// CachedAttention with a separate [1, 1, L, E] input for each head, so that nothing is transposed. The inputs are the
// heads of the queries, of the keys and of the values, and then the two caches and the mask. The result is [1, 1, L, H
// * E]. This operator exists only between the rewrites and lowering.
struct AttentionByHead {
  ops::CachedAttention whole;
  int64_t heads = 0;

  static constexpr std::string_view name() { return ops::CachedAttention::name(); }
  void fields(auto& field) { whole.fields(field); }
  Result<Types> infer(TypeList inputs) const {
    return Types{{inputs[0].dtype, inputs[0].shape.slice(0, 3) + Shape{heads * inputs[0].shape[3]}}};
  }
  static Status evaluate(Views /*inputs*/, Views /*outputs*/) { return invalid("only the NPU computes it"); }
  double work(TypeList inputs, TypeList outputs) const {
    return static_cast<double>(outputs[0].elements() * whole.slots_of(inputs[inputs.size() - 2].shape));
  }
};

// Turns paged attention into an AttentionByHead, and splits the nodes between the projections and it by head.
Status split_paged_attention(Graph& graph);

// Whether an operator converts its operands itself, to encodings that its attributes give.
bool knows_its_encodings(const Op& op);
// Returns the integer form of such an operator.
IntegerForm paged_form(const Graph& graph, const Node& node);
// If attention reads the value `id` as quantized keys or values, adds it as an input of the graph being written.
std::optional<Ref> quantized_cache_input(Writer& w, const Graph& graph, ValueId id);

}  // namespace dragonet::qnn
