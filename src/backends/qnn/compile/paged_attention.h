// Attention in integers, over a cache of codes in pages: 16-bit queries and weights times 8-bit keys and values.
#pragma once

#include "backends/qnn/compile/writer.h"
#include "compiler/assemble/backend_compiler.h"
#include "ops/cache.h"

namespace dragonet::qnn {

// CachedAttention with a value for each head, [1, 1, L, E], so that nothing is transposed. Its inputs are the heads of
// the queries, the keys and the values, and then the two caches and the mask. It gives [1, 1, L, H * E].
// It exists only on the way to lowering.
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

inline bool suits_integers(const ops::CachedAttention& op, size_t input_count, int64_t key_heads) {
  return op.is_paged() && input_count > ops::CachedAttention::kMask && op.scale == 1 && op.query_bound > 0 &&
         std::ssize(op.score_bounds) == key_heads;
}

// Makes the attention of many tokens an AttentionByHead, and splits what leads to it from the projections on.
Status split_paged_attention(Graph& graph);

// Whether an operator converts its operands itself, to encodings that its attributes give.
bool knows_its_encodings(const Op& op);
// Of such an operator.
IntegerForm paged_form(const Graph& graph, const Node& node);
// A new input of the graph being written, if `id` is one that attention reads as codes.
std::optional<Ref> cache_codes_input(Writer& w, const Graph& graph, ValueId id);

}  // namespace dragonet::qnn
