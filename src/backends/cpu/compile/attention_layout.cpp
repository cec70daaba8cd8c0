#include "backends/cpu/compile/attention_layout.h"

#include "compiler/graph/layers.h"
#include "compiler/graph/rewriter.h"
#include "compiler/graph/strided_view.h"
#include "ops/movement.h"
#include "ops/strided_attention.h"

namespace dragonet::cpu {
namespace {

using namespace ops;
using Heads = StridedAttention::Heads;

// Returns the earliest value whose memory holds the elements of `id`, and where in it they are.
std::pair<ValueId, StridedView> trace_view(const Rewriter& rewriter, ValueId id) {
  const std::pair itself(id, StridedView::of(rewriter.graph().type(id).shape));
  const Node* node = rewriter.producer(id);
  if (node == nullptr || node->quantization) return itself;
  const auto* slice = node->op.as<Slice>();
  const bool only_moves =
      slice != nullptr ? slice->step == 1 : node->op.as<Transpose>() != nullptr || node->op.as<Reshape>() != nullptr;
  if (!only_moves) return itself;
  const auto [holder, before] = trace_view(rewriter, node->inputs[0]);
  const std::optional<StridedView> view = before.after(node->op);
  return view ? std::pair(holder, *view) : itself;
}

bool is_plain_attention(const Graph& graph, const Node& node) {
  const auto is_empty = [&](ValueId id) { return graph.type(id).elements() == 0; };
  return node.op.as<Attention>() != nullptr && (!node.quantization || node.quantization->half) &&
         graph.type(node.outputs[0]).dtype == DType::kFloat32 && std::ranges::none_of(node.inputs, is_empty);
}

Status read_views(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  if (!is_plain_attention(graph, node)) return {};
  ValueIds inputs = node.inputs;
  StridedAttention op{*node.op.as<Attention>()};
  size_t operand = 0;
  for (Heads* heads : {&op.queries, &op.keys, &op.values}) {
    ValueId& id = inputs[operand++];
    const auto [holder, view] = trace_view(rewriter, id);
    *heads = Heads::dense(graph.type(id).shape);
    if (view.strides[3] != 1) continue;
    *heads = {heads->shape, view.strides.slice(0, 3), view.offset};
    id = holder;
  }
  return inputs == node.inputs ? Status() : rewriter.replace(op, inputs, &node);
}

Status write_tokens_first(Rewriter& rewriter, const Node& node) {
  const auto* transpose = node.op.as<Transpose>();
  if (transpose == nullptr || transpose->order != Dims{0, 2, 1, 3} || node.quantization) return {};
  const Node* source = rewriter.sole_producer(node.inputs[0]);
  const auto* attention = source != nullptr ? source->op.as<StridedAttention>() : nullptr;
  if (attention == nullptr || attention->tokens_first) return {};
  StridedAttention op = *attention;
  op.tokens_first = true;
  return rewriter.replace(op, source->inputs, source);
}

// Returns the same heads after their rows of `width` have become the columns from `first` on in rows of `joined_width`.
// Returns nothing if the heads do not stay within a row.
std::optional<Heads> among_columns(Heads heads, int64_t width, int64_t first, int64_t joined_width) {
  int64_t end = heads.offset % width + heads.shape[3];
  heads.offset = heads.offset / width * joined_width + heads.offset % width + first;
  for (int axis = 0; axis < 3; ++axis) {
    end += (heads.shape[axis] - 1) * (heads.strides[axis] % width);
    heads.strides[axis] = heads.strides[axis] / width * joined_width + heads.strides[axis] % width;
  }
  return end <= width ? std::optional(heads) : std::nullopt;
}

bool quantize_alike(const Node& a, const Node& b) {
  if (!a.quantization || !b.quantization) return a.quantization == b.quantization;
  Quantization first = *a.quantization;
  const QuantizedWeight* other = b.quantization->weight.get();
  if (first.output || (first.weight != nullptr) != (other != nullptr)) return false;
  if (other != nullptr &&
      (first.weight->bits != other->bits || first.weight->multipliers.empty() != other->multipliers.empty()))
    return false;
  first.weight = b.quantization->weight;
  return first == *b.quantization;
}

Result<Tensor> stacked_rows(std::span<const Tensor> parts) {
  DGN_LET(const std::vector<Tensor> joined, evaluate(Concat{0}, parts));
  return joined[0];
}

Result<ValueId> emit_joined(Rewriter& rewriter, std::span<const Node* const> layers) {
  Node joined = *layers[0];
  for (const size_t operand : {kWeight, kBias}) {
    std::vector<Tensor> parts;
    for (const Node* layer : layers) parts.push_back(rewriter.graph().constant(layer->inputs[operand]));
    DGN_LET(const Tensor tensor, stacked_rows(parts));
    joined.inputs[operand] = rewriter.constant(tensor);
  }
  if (joined.quantization && joined.quantization->weight) {
    QuantizedWeight weight{joined.quantization->weight->bits};
    std::vector<Tensor> quantized;
    for (const Node* layer : layers) {
      const QuantizedWeight& own = *layer->quantization->weight;
      quantized.push_back(own.values);
      weight.scales.insert(weight.scales.end(), own.scales.begin(), own.scales.end());
      weight.multipliers.insert(weight.multipliers.end(), own.multipliers.begin(), own.multipliers.end());
      weight.bias_shifts.insert(weight.bias_shifts.end(), own.bias_shifts.begin(), own.bias_shifts.end());
    }
    DGN_LET(weight.values, stacked_rows(quantized));
    auto plan = std::make_shared<Quantization>(*joined.quantization);
    plan->weight = std::make_shared<const QuantizedWeight>(std::move(weight));
    joined.quantization = plan;
  }
  return rewriter.emit(joined.op, joined.inputs, &joined);
}

Status join_projections(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  const auto* given = node.op.as<StridedAttention>();
  if (given == nullptr) return {};
  StridedAttention op = *given;
  const std::array<Heads*, 3> heads = {&op.queries, &op.keys, &op.values};
  // The keys and the values come first, since the queries may be of another input.
  std::vector<const Node*> layers;
  std::vector<size_t> operands;
  int64_t joined_width = 0;
  for (const size_t operand : {1, 2, 0}) {
    const Node* layer = rewriter.sole_producer(node.inputs[operand]);
    if (layer == nullptr || layer->op.as<Linear>() == nullptr || !is_bare_layer(layer->op, layer->inputs.size()) ||
        !has_constant_parameters(graph, *layer) ||
        (!layers.empty() && (layer->inputs[0] != layers[0]->inputs[0] || !quantize_alike(*layers[0], *layer))))
      continue;
    layers.push_back(layer);
    operands.push_back(operand);
    joined_width += graph.type(node.inputs[operand]).shape.back();
  }
  if (layers.size() < 2) return {};
  int64_t first = 0;
  for (const size_t operand : operands) {
    const int64_t width = graph.type(node.inputs[operand]).shape.back();
    const std::optional<Heads> moved = among_columns(*heads[operand], width, first, joined_width);
    if (!moved) return {};
    *heads[operand] = *moved;
    first += width;
  }
  DGN_LET(const ValueId joined, emit_joined(rewriter, layers));
  ValueIds inputs = node.inputs;
  for (const size_t operand : operands) inputs[operand] = joined;
  return rewriter.replace(op, inputs, &node);
}

}  // namespace

Status attend_in_place(Graph& graph) {
  if (graph.is_dynamic() ||
      std::ranges::none_of(graph.nodes, [&](const Node& node) { return is_plain_attention(graph, node); }))
    return {};
  DGN_TRY(Rewriter::run(graph, "read heads in place", read_views));
  DGN_TRY(Rewriter::run(graph, "write heads in place", write_tokens_first));
  return Rewriter::run(graph, "join projections", join_projections);
}

}  // namespace dragonet::cpu
