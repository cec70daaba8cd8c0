#include "compiler/quantize/prepare.h"

#include <set>

#include "compiler/graph/layers.h"
#include "compiler/graph/rewriter.h"
#include "compiler/graph/value_ranges.h"
#include "compiler/passes/passes.h"
#include "ops/cache.h"
#include "ops/custom.h"
#include "ops/movement.h"
#include "ops/norm.h"

namespace dragonet::quantize {
namespace {

using namespace ops;

// Each 16-bit value becomes a cast of an fp32 value, which its users then read directly.
Status widen(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  const bool has_fixed_types =
      is_control(node) || node.op.as<Custom>() != nullptr || node.op.as<CacheUpdate>() != nullptr;
  ValueIds inputs = node.inputs;
  // A KV cache is read in its own dtype.
  const auto operands = std::span(inputs).first(first_cache_of(node.op).value_or(inputs.size()));
  if (has_fixed_types || std::ranges::none_of(operands, [&](ValueId id) { return is_narrow(graph.type(id).dtype); }))
    return {};
  for (ValueId& id : operands) {
    if (!is_narrow(graph.type(id).dtype)) continue;
    const Node* source = rewriter.producer(id);
    if (source != nullptr && source->op.as<Cast>() != nullptr &&
        graph.type(source->inputs[0]).dtype == DType::kFloat32) {
      id = source->inputs[0];
    } else {
      DGN_LET(id, rewriter.emit(Cast{DType::kFloat32}, {id}));
    }
  }
  DGN_TRY(rewriter.emit(node.op, inputs));
  ValueIds results = rewriter.emitted();
  for (size_t i = 0; i < results.size(); ++i) {
    const DType dtype = graph.type(node.outputs[i]).dtype;
    if (graph.type(results[i]).dtype == dtype) continue;
    DGN_LET(results[i], rewriter.emit(Cast{dtype}, {results[i]}));
  }
  return rewriter.replace(results);
}

Result<ValueId> table(Rewriter& rewriter, const Shape& shape, auto value_at) {
  DGN_LET(const Tensor tensor, Tensor::allocate({DType::kFloat32, shape}));
  for (int64_t i = 0; i < shape.product(); ++i) tensor.view().set(i, value_at(i));
  return rewriter.constant(tensor);
}

// Emits 1 for each query that may see some key, and 0 for the others. Attention over values of 1 computes exactly that.
Result<ValueId> queries_with_keys(Rewriter& rewriter, ValueId mask, int64_t keys) {
  const Shape shape = rewriter.graph().type(mask).shape.with_rank(4);
  DGN_LET(const ValueId queries, rewriter.filled({DType::kFloat32, {shape[0], shape[1], shape[2], 1}}, 0));
  DGN_LET(const ValueId ones, rewriter.filled({DType::kFloat32, {shape[0], shape[1], keys, 1}}, 1));
  return rewriter.emit(Attention{}, {queries, ones, ones, mask});
}

// Returns the sum of the given mask and the causal mask, or nothing if the node has neither.
Result<std::optional<ValueId>> whole_mask(Rewriter& rewriter, const Node& node, int64_t queries, int64_t keys) {
  const Graph& graph = rewriter.graph();
  const bool is_given = node.inputs.size() > 3 && !(graph.is_constant(node.inputs[3]) &&
                                                    bounds_of(graph.constant(node.inputs[3]).view()).magnitude() == 0);
  if (!node.op.as<Attention>()->causal) return is_given ? std::optional(node.inputs[3]) : std::nullopt;
  DGN_LET(ValueId mask,
          table(rewriter, {queries, keys}, [=](int64_t i) { return i % keys <= i / keys ? 0 : -kInfinity; }));
  if (is_given) {
    DGN_LET(mask, rewriter.emit(Binary{"add"}, {node.inputs[3], mask}));
  }
  return mask;
}

Status decompose_attention(Rewriter& rewriter, const Node& node, const Attention& op) {
  const Shape q = rewriter.graph().type(node.inputs[0]).shape;
  const Shape v = rewriter.graph().type(node.inputs[2]).shape;
  // The query heads that share a key head are stacked as rows.
  const Shape stacked = {q[0], v[1], q[1] / v[1] * q[2]};
  DGN_LET(const ValueId scale, rewriter.filled({DType::kFloat32}, op.scale));
  DGN_LET(ValueId queries, rewriter.emit(Binary{"mul"}, {node.inputs[0], scale}));
  DGN_LET(queries, rewriter.emit(Reshape{stacked + Shape{q[3]}}, {queries}));
  DGN_LET(const ValueId keys, rewriter.emit(Transpose{{0, 1, 3, 2}}, {node.inputs[1]}));
  DGN_LET(ValueId scores, rewriter.emit(MatMul{}, {queries, keys}));
  DGN_LET(scores, rewriter.emit(Reshape{{q[0], q[1], q[2], v[2]}}, {scores}));
  DGN_LET(const auto mask, whole_mask(rewriter, node, q[2], v[2]));
  if (mask) {
    // A softmax of nothing but infinities is NaN.
    DGN_LET(const ValueId finite, rewriter.emit(Unary{"clamp", -1e30, kInfinity}, {*mask}));
    DGN_LET(scores, rewriter.emit(Binary{"add"}, {scores, finite}));
  }
  DGN_LET(ValueId weights, rewriter.emit(Softmax{false, 3}, {scores}));
  DGN_LET(weights, rewriter.emit(Reshape{stacked + Shape{v[2]}}, {weights}));
  DGN_LET(ValueId result, rewriter.emit(MatMul{}, {weights, node.inputs[2]}));
  DGN_LET(result, rewriter.emit(Reshape{{q[0], q[1], q[2], v[3]}}, {result}));
  if (!mask) return rewriter.replace({result});
  DGN_LET(const ValueId sighted, queries_with_keys(rewriter, *mask, v[2]));
  return rewriter.replace(Binary{"mul"}, {result, sighted});
}

Status apply_last(Rewriter& rewriter, const Unary& function, ValueId x) {
  if (function.function != "silu") return rewriter.replace(function, {x});
  DGN_LET(const ValueId gate, rewriter.emit(Unary{"sigmoid"}, {x}));
  return rewriter.replace(Binary{"mul"}, {x, gate});
}

// Rewrites a rotary embedding's concat(-b, a) * sin as concat(b, a) times signed sines, which all the layers share.
Status move_sign_to_sines(Rewriter& rewriter, const Node& node) {
  const Node* joined = rewriter.sole_producer(node.inputs[0]);
  if (joined == nullptr || joined->op.as<Concat>() == nullptr || joined->inputs.size() != 2) return {};
  const Node* negated = rewriter.sole_producer(joined->inputs[0]);
  const Node* sines = rewriter.producer(node.inputs[1]);
  const TensorType whole = rewriter.graph().type(joined->outputs[0]);
  const TensorType factor = rewriter.graph().type(node.inputs[1]);
  if (negated == nullptr || negated->op.name() != "neg" || sines == nullptr || factor.rank() == 0 ||
      joined->op.as<Concat>()->axis != whole.rank() - 1 || factor.shape.back() != whole.shape.back())
    return {};
  const int64_t half = rewriter.graph().type(joined->inputs[0]).shape.back();
  DGN_LET(const ValueId signs, table(rewriter, {whole.shape.back()}, [=](int64_t i) { return i < half ? -1 : 1; }));
  DGN_LET(const ValueId signed_sines, rewriter.emit(Binary{"mul"}, {node.inputs[1], signs}, sines));
  DGN_LET(const ValueId swapped, rewriter.emit(joined->op, {negated->inputs[0], joined->inputs[1]}, joined));
  return rewriter.replace(node.op, {swapped, signed_sines}, &node);
}

// Some NPUs hold a norm's gains in 8 bits, where the largest gain leaves the smallest few levels. A separate
// multiplication has 16 bits.
Status separate_gains(Rewriter& rewriter, const Node& node) {
  constexpr double kMostSpread = 16;
  const Graph& graph = rewriter.graph();
  if (!graph.is_constant(node.inputs[1]) || !graph.is_constant(node.inputs[2])) return {};
  const Tensor gains = graph.constant(node.inputs[1]);
  const Interval bias = bounds_of(graph.constant(node.inputs[2]).view());
  const std::span numbers(gains.view().as<float>(), gains.type.elements());
  if (numbers.empty() || bias.low != 0 || bias.high != 0) return {};
  const auto [least, most] = std::ranges::minmax(numbers, {}, [](float gain) { return std::fabs(gain); });
  if (std::fabs(most) <= kMostSpread * std::fabs(least)) return {};
  DGN_LET(const ValueId ones, table(rewriter, gains.type.shape, [](int64_t /*i*/) { return 1; }));
  DGN_LET(const ValueId normalized, rewriter.emit(node.op, {node.inputs[0], ones, node.inputs[2]}));
  return rewriter.replace(Binary{"mul"}, {normalized, node.inputs[1]});
}

Status decompose(Rewriter& rewriter, const Node& node) {
  if (node.op.name() == "mul" && activation_of(node.op).empty()) return move_sign_to_sines(rewriter, node);
  if (const auto* attention = node.op.as<Attention>()) return decompose_attention(rewriter, node, *attention);
  if (node.op.name() == "silu") return apply_last(rewriter, *node.op.as<Unary>(), node.inputs[0]);
  const Activation activation = activation_of(node.op);
  if (activation.clamp()) return {};
  DGN_LET(const ValueId bare, rewriter.emit(with_activation(node.op, {}).value_or(node.op), node.inputs));
  return apply_last(rewriter, activation, bare);
}

Status tidy(Graph& graph) {
  for (const auto pass : {passes::fold_constants, passes::canonicalize, passes::merge_duplicates}) DGN_TRY(pass(graph));
  return {};
}

}  // namespace

Status compute_in_fp32(Graph& graph) {
  if (std::ranges::none_of(graph.values, [](const Value& value) { return is_narrow(value.type.dtype); })) return {};
  // New keys and values that the model has cast to their cache's dtype keep that cast.
  std::set<ValueId> new_rows;
  for (const Node& node : graph.nodes) {
    if (node.op.as<CachedAttention>() != nullptr && !is_narrow(graph.type(node.outputs[0]).dtype))
      new_rows.insert({node.inputs[CachedAttention::kKeys], node.inputs[CachedAttention::kValues]});
  }
  DGN_TRY(Rewriter::run(graph, "compute in fp32", [&](Rewriter& rewriter, const Node& node) {
    return node.op.as<Cast>() != nullptr && new_rows.contains(node.outputs[0]) ? Status() : widen(rewriter, node);
  }));
  return passes::simplify(graph);
}

Status separate_uneven_gains(Graph& graph, const std::function<bool(const Node&)>& has_coarse_gains) {
  return Rewriter::run(graph, "separate uneven gains", [&](Rewriter& rewriter, const Node& node) {
    return node.op.as<LayerNorm>() != nullptr && has_coarse_gains(node) ? separate_gains(rewriter, node) : Status();
  });
}

Status decompose_composites(Graph& graph, const std::function<bool(const Node&)>& is_integer) {
  DGN_TRY(Rewriter::run(graph, "decompose composites", [&](Rewriter& rewriter, const Node& node) {
    const bool plain =
        rewriter.graph().type(node.outputs[0]).dtype == DType::kFloat32 && !rewriter.graph().is_dynamic(node);
    return plain && is_integer(node) ? decompose(rewriter, node) : Status();
  }));
  return tidy(graph);
}

}  // namespace dragonet::quantize
