#include "backends/qnn/compile/lowering.h"

#include "backends/qnn/compile/paged_attention.h"
#include "backends/qnn/compile/rewrites.h"
#include "backends/qnn/run/narrowing.h"
#include "compiler/graph/layers.h"
#include "compiler/graph/spill.h"
#include "ops/dynamic.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/norm.h"

namespace dragonet::qnn {
namespace {

Lowered lower_node(Writer& w, const NodeToLower& node) {
  for (const auto family :
       {lower_elementwise, lower_movement, lower_indexing, lower_reduction, lower_matmul, lower_paged_attention,
        lower_cache, lower_conv, lower_pool, lower_resample, lower_fourier, lower_custom}) {
    if (Lowered results = family(w, node); !results.empty()) return results;
  }
  return {w.refuse(cat("the NPU has no ", ops::display_name(node.op)))};
}

std::vector<bool> find_conv_inputs(const Graph& graph) {
  std::vector<bool> feeds(graph.values.size());
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    if (any_conv(node.op) != nullptr || (node.op.name() == "slice" && feeds[node.outputs[0]]))
      feeds[node.inputs[0]] = true;
  }
  return feeds;
}

// Gives each input the most precise encoding in which any node reads it.
std::vector<Encoding> input_encodings(const Graph& graph) {
  const auto fineness = [](const Encoding& encoding) { return encoding ? encoding.bits : INT64_MAX; };
  std::vector<std::optional<Encoding>> finest(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Encoding read = node.quantization ? node.quantization->input(i) : Encoding();
      std::optional<Encoding>& best = finest[node.inputs[i]];
      if (!best || fineness(read) > fineness(*best)) best = read;
    }
  }
  std::vector<Encoding> encodings;
  for (const ValueId id : graph.inputs) encodings.push_back(finest[id].value_or(Encoding()));
  return encodings;
}

// Whether a node without a quantization annotation can move its operands' elements in any encoding.
bool takes_any_encoding(const Node& node, const std::vector<Ref>& operands) {
  const Op& op = node.op;
  if (const auto* pad = op.as<ops::Pad>()) return pad->value == 0;
  if (op.as<ops::Concat>() != nullptr)
    return std::ranges::all_of(operands, [&](const Ref& part) { return part.encoding == operands[0].encoding; });
  return only_rearranges(node);
}

// Converts the operands to the encodings that the node reads, and applies a layer's bias correction.
void prepare_operands(Writer& w, const Node& node, std::vector<Ref>& operands) {
  const Quantization* plan = node.quantization.get();
  if (knows_its_encodings(node.op) || (plan == nullptr && takes_any_encoding(node, operands))) return;
  for (size_t i = 0; i < operands.size(); ++i)
    operands[i] = convert(w, operands[i], plan != nullptr ? plan->input(i) : Encoding());
  if (plan == nullptr || !plan->weight) return;
  operands[ops::kBias] = w.constant(plan->weight->shifted(operands[ops::kBias].value()));
}

Source source_of(const Graph& graph, const Node& node, std::span<const Ref> operands, std::span<const Ref> results) {
  Source source{std::string(ops::display_name(node.op)), node.origin.module, graph.work(node)};
  for (const auto& tensors : {operands, results}) {
    for (const Ref& tensor : tensors)
      source.bytes += static_cast<double>(tensor.shape.product() * size_of(tensor.element));
  }
  return source;
}

// Whether a graph is bound by memory: its 8-bit convolutions have weights that outgrow VTCM, and that take longer to
// fetch than to multiply. Qualcomm's optimisation level 2 schedules such a graph better than level 3 does, but is worse
// wherever there are norms or attention.
bool is_memory_bound(const Graph& graph) {
  constexpr double kLeastBytes = 7.5e6;
  // In a cycle the NPU fetches about 30 bytes, and does about 15,000 multiply-adds.
  constexpr double kMostWorkForByte = 500;
  double bytes = 0;
  double work = 0;
  for (const Node& node : graph.nodes) {
    if (node.op.as<ops::LayerNorm>() != nullptr || node.op.as<ops::MatMul>() != nullptr) return false;
    if (node.op.as<ops::Conv>() == nullptr || !node.quantization || node.quantization->input(0).bits != 8) continue;
    bytes += static_cast<double>(graph.type(node.inputs[ops::kWeight]).elements());
    work += graph.work(node);
  }
  return bytes >= kLeastBytes && work <= kMostWorkForByte * bytes;
}

}  // namespace

Result<GraphSpec> lower(const Graph& partition, ConstantPool& pool, const Dialect& dialect) {
  std::vector<Watch> watches;
  DGN_LET(const Graph graph, rewrite_for_lowering(partition, dialect.tactics, watches));
  const std::vector<bool> feeds_conv = find_conv_inputs(graph);
  const std::vector<bool> is_byte_cache = find_byte_caches(graph);
  Writer w(pool, dialect);
  std::vector<Ref> values(graph.values.size());
  const auto value = [&](ValueId id) { return graph.is_constant(id) ? w.constant(graph.constant(id)) : values[id]; };
  const std::vector<Encoding> encodings = input_encodings(partition);
  for (size_t i = 0; i < encodings.size(); ++i) {
    const ValueId id = graph.inputs[i];
    const std::optional<Ref> quantized = is_byte_cache[id] ? w.byte_input(graph.type(id).shape)
                                                           : quantized_cache_input(w, partition, partition.inputs[i]);
    values[id] = quantized ? *quantized : w.input(graph.type(id), encodings[i]);
  }
  for (const Node& node : graph.nodes) {
    NodeToLower lowered{node.op, {}, graph.types(node.outputs), feeds_conv[node.outputs[0]]};
    const bool is_quantized = node.quantization && node.quantization->weight;
    if (is_quantized && !is_layer(node.op))
      return fail(ErrorCode::kBackend, "the NPU takes no embedding table with a scale for each row");
    for (size_t i = 0; i < node.inputs.size(); ++i)
      lowered.inputs.push_back(is_quantized && i == ops::kWeight ? w.constant(node.quantization->weight->values)
                                                                 : value(node.inputs[i]));
    for (const ValueIds* ids : {&node.inputs, &node.outputs}) {
      for (const TensorType& type : graph.types(*ids)) {
        if (type.elements() == 0) w.refuse("the NPU takes no empty tensors");
      }
    }
    if (w.failed()) break;
    w.start_node(describe(node), node.quantization.get(), node.safeguards.precise);
    prepare_operands(w, node, lowered.inputs);
    if (w.failed()) break;
    const Lowered results = lower_node(w, lowered);
    if (is_quantized) release_pages(node.quantization->weight->values.bytes);
    if (w.failed()) break;
    for (size_t i = 0; i < results.size(); ++i) {
      const TensorType& type = lowered.outputs[i];
      const Ref result = results[i].as(type.shape);
      // A quantized cache stays uint8, while other integers become int32.
      if (type.dtype == DType::kUInt8 && result.encoding) {
        values[node.outputs[i]] = result;
        continue;
      }
      const Ref typed = cast(w, result, element_for(type.dtype));
      values[node.outputs[i]] = node.quantization ? convert(w, typed, node.quantization->output) : typed;
    }
    w.end_node(source_of(graph, node, lowered.inputs, results));
  }
  for (const ValueId id : graph.outputs) w.output(value(id));
  DGN_LET(GraphSpec spec, w.finish());
  if (dialect.tactics.stream_weights && is_memory_bound(graph)) spec.optimization = 2;
  spec.watches = std::move(watches);
  return spec;
}

}  // namespace dragonet::qnn
