#include "backends/cpu/compile/float_weights.h"

#include <cstring>

#include "compiler/graph/layers.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/quantized.h"

namespace dragonet::cpu {
namespace {

using namespace ops;

bool is_in_half(const Node& layer) { return layer.quantization && layer.quantization->half; }

Result<Tensor> packed_form(const Tensor& weight, const WeightLayout& layout, Packing packing) {
  DGN_LET(const Tensor tensor, Tensor::allocate(layout.packed_type()));
  layout.pack(*supported_isas().front(), weight.view().as<float>(), tensor.view().as<float>());
  return packing == Packing::kHalfPanels ? transformed(tensor, Cast{DType::kFloat16}) : tensor;
}

// Returns whether the panels' first 16 by 16 elements are each other's transposes. This cheap test rules out nearly all
// unrelated weights.
bool starts_as_transpose(const Shape& weight, const TensorView& own, const TensorView& other) {
  for (int64_t o = 0; o < std::min(kPanelWidth, weight[0]); ++o) {
    for (int64_t i = 0; i < std::min(kPanelWidth, weight.back()); ++i) {
      if (own.get(i * kPanelWidth + o) != other.get(o * kPanelWidth + i)) return false;
    }
  }
  return true;
}

}  // namespace

bool have_same_bytes(const Tensor& a, const Tensor& b) {
  return a.bytes.size() == b.bytes.size() &&
         (a.bytes.data() == b.bytes.data() || std::memcmp(a.bytes.data(), b.bytes.data(), a.bytes.size()) == 0);
}

// Returns the packing of this embedding table, if a layer in any partition has it as its weight.
std::optional<Packing> FloatWeights::packing_as_weight(const Graph& graph, ValueId table) const {
  const TensorType& type = graph.type(table);
  for (const Graph& partition : partitions_) {
    for (const Node& node : partition.nodes) {
      const auto* conv = node.op.as<Conv>();
      if ((node.op.as<Linear>() == nullptr && (conv == nullptr || conv->groups != 1)) ||
          (node.quantization && node.quantization->weight))
        continue;
      const ValueId weight = node.inputs[kWeight];
      const TensorType& own = partition.type(weight);
      if (partition.is_constant(weight) && own.dtype == type.dtype && own.shape.slice(0, 2) == type.shape &&
          own.elements() == type.elements() && have_same_bytes(partition.constant(weight), graph.constant(table)))
        return is_in_half(node) ? Packing::kHalfPanels : Packing::kPanels;
    }
  }
  return std::nullopt;
}

Status FloatWeights::tie_lookup(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  const auto* gather = node.op.as<Gather>();
  if (gather == nullptr || gather->axis != 0 || node.quantization || !graph.is_constant(node.inputs[0])) return {};
  const TensorType type = graph.type(node.inputs[0]);
  if (type.rank() != 2 || type.elements() == 0 || type.shape[1] > QuantizedPanels::kMaxDepth ||
      (type.dtype != DType::kFloat32 && !is_narrow(type.dtype)))
    return {};
  const std::optional<Packing> packing = packing_as_weight(graph, node.inputs[0]);
  if (!packing) return {};
  Tensor table = graph.constant(node.inputs[0]);
  // A 16-bit layer's weight has been widened to fp32, so the table must be too.
  if (is_narrow(type.dtype)) {
    DGN_LET(table, transformed(table, Cast{DType::kFloat32}));
  }
  DGN_LET(const Tensor panels, packed_form(table, {Packing::kPanels, 1, type.shape[0], type.shape[1]}, *packing));
  const Tensor stored{panels.type, pool_.shared(panels.bytes)};
  panels_.push_back({type.shape, stored});
  DGN_LET(const ValueId rows, rewriter.emit(PanelRows{type.shape[0], type.shape[1], gather->wrap},
                                            {rewriter.constant(stored), node.inputs[1]}));
  return is_narrow(type.dtype) ? rewriter.replace(Cast{type.dtype}, {rows}) : rewriter.replace({rows});
}

Status FloatWeights::tie_lookups(Graph& graph) {
  return Rewriter::run(graph, "tie lookups",
                       [&](Rewriter& rewriter, const Node& node) { return tie_lookup(rewriter, node); });
}

Result<FloatWeights::Stored> FloatWeights::store(const Tensor& weight, const WeightLayout& layout, Packing packing) {
  DGN_LET(const Tensor own, packed_form(weight, layout, packing));
  if (layout.packing != Packing::kPanels || layout.groups != 1) return Stored{{own.type, pool_.shared(own.bytes)}};
  const Shape& shape = weight.type.shape;
  for (const Panels& other : panels_) {
    if (other.stored.type == own.type && have_same_bytes(other.stored, own)) return Stored{other.stored};
  }
  for (const Panels& other : panels_) {
    if (other.weight_shape != swapped_ends(shape) || other.stored.type.dtype != own.type.dtype ||
        !starts_as_transpose(shape, own.view(), other.stored.view()))
      continue;
    DGN_LET(const Tensor derived, Tensor::allocate(own.type));
    transpose_panels(shape, other.stored.view(), derived.view().data);
    if (have_same_bytes(derived, own)) return Stored{other.stored, true};
  }
  return Stored{panels_.emplace_back(Panels{shape, {own.type, pool_.shared(own.bytes)}}).stored};
}

Result<std::vector<StepData>> FloatWeights::pack(Graph& graph, const std::map<ValueId, int64_t>& merged_groups) {
  std::vector<int> uses = graph.use_counts();
  // Maps a weight, its groups and its packing to the packed value, and to whether that is transposed.
  std::map<std::tuple<ValueId, int64_t, Packing>, std::pair<ValueId, bool>> packed;
  std::vector<StepData> steps;
  for (Node& node : graph.nodes) {
    StepData& step = steps.emplace_back(StepData{.op = std::string(node.op.name()),
                                                 .attributes = node.op.attributes(),
                                                 .origin = describe(node),
                                                 .module = node.origin.module});
    const WeightLayout layout = WeightLayout::of(node.op, graph.types(node.inputs));
    if (layout.packing == Packing::kNone || !graph.is_constant(node.inputs[kWeight])) continue;
    const ValueId weight = node.inputs[kWeight];
    step.packing = is_in_half(node) && layout.packing == Packing::kPanels ? Packing::kHalfPanels : layout.packing;
    const auto [entry, is_new] = packed.try_emplace({weight, layout.groups, step.packing});
    if (is_new) {
      DGN_LET(const Stored stored, store(graph.constant(weight), layout, step.packing));
      entry->second = {graph.add_constant(stored.panels), stored.transposed};
    }
    if (merged_groups.contains(weight)) step.merged_groups = merged_groups.at(weight);
    step.weight_shape = graph.type(weight).shape;
    std::tie(node.inputs[kWeight], step.transposed) = entry->second;
    if (--uses[weight] == 0) graph.values[weight].constant.reset();
  }
  return steps;
}

}  // namespace dragonet::cpu
