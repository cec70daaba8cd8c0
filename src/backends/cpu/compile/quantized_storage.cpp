// An operator that writes a quantized tensor is followed by a dequantization, which replaces its old result. A reader
// that accepts quantized input bypasses the dequantization, and the rewriter drops it once nothing reads it.
#include "backends/cpu/compile/quantized_storage.h"

#include "compiler/graph/rewriter.h"
#include "ops/movement.h"
#include "ops/quantized.h"
#include "ops/quantized_tensors.h"

namespace dragonet::cpu {
namespace {

using namespace ops;

// Returns the node's Pool if it can run on a quantized tensor, and null otherwise.
const Pool* quantizable_pool(const Node& node) {
  const auto* pool = node.op.as<Pool>();
  const bool fits = pool != nullptr && pool->channels_last && pool->pooling != Pooling::kArgMax &&
                    pool->kernel.size() == 2 && pool->kernel[0] * pool->kernel[1] <= QuantizedPool::kMostTaps;
  return fits ? pool : nullptr;
}

// Returns, for each value, the encoding to which all its readers quantize it, either directly or after operators that
// only select its elements. The encoding is empty if they do not agree.
std::vector<Encoding> wanted_encodings(const Graph& graph) {
  std::vector<Encoding> wanted(graph.values.size());
  std::vector<bool> is_read(graph.values.size());
  for (const ValueId id : graph.outputs) is_read[id] = true;
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    Encoding first;
    if (const IntegerLinear* layer = as_integer_layer(node.op)) first = layer->input;
    if (const auto* fake_quantize = node.op.as<FakeQuantize>()) first = fake_quantize->encoding;
    if (const auto* requantize = node.op.as<Requantize>()) first = requantize->output;
    const Pool* pool = quantizable_pool(node);
    const bool joins = node.op.as<Concat>() != nullptr;
    if (joins || node.op.as<Reshape>() != nullptr || (pool != nullptr && pool->pooling == Pooling::kMax))
      first = wanted[node.outputs[0]];
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId id = node.inputs[i];
      const bool quantizes = (i == 0 || joins) && is_fixed_8_bit(first) && graph.type(id).dtype == DType::kFloat32 &&
                             graph.type(id).elements() > 0;
      wanted[id] = quantizes && (!is_read[id] || wanted[id] == first) ? first : Encoding();
      is_read[id] = true;
    }
  }
  return wanted;
}

class QuantizedStorage {
 public:
  QuantizedStorage(Rewriter& rewriter, const Node& node, const Encoding& wanted)
      : rewriter_(rewriter), node_(node), wanted_(wanted) {}

  // `has_several_readers` says that quantizing the result once is better than leaving that to each reader.
  Status visit(bool has_several_readers) {
    const Op& op = node_.op;
    if (const auto* linear = op.as<IntegerLinear>()) return visit_layer(*linear);
    if (const auto* conv = op.as<IntegerConv>()) return visit_layer(*conv);
    if (const auto* depthwise = op.as<ops::IntegerDepthwise>()) return visit_layer(*depthwise);
    if (const auto* scale = op.as<ScaleChannels>())
      return replace_with(ScaleChannels{scale->activation, wanted_}, node_.inputs, wanted_);
    if (op.as<Concat>() != nullptr && wanted_ &&
        std::ranges::any_of(node_.inputs, [&](ValueId id) { return stored(id).encoding.bits == 8; }))
      return visit_concat();
    if (const Stored first = node_.inputs.empty() ? Stored() : stored(node_.inputs[0]); first.encoding) {
      if (op.as<Reshape>() != nullptr) return replace_with(op, {first.id}, first.encoding);
      if (const Pool* pool = quantizable_pool(node_)) {
        const Encoding output = pool->pooling == Pooling::kMax ? first.encoding : wanted_;
        return replace_with(QuantizedPool{*pool, first.encoding, output}, {first.id}, output);
      }
      if (const auto* requantize = op.as<Requantize>()) {
        DGN_LET(const ValueId quantized, quantized_as(node_.inputs[0], requantize->output));
        return rewriter_.replace({quantized});
      }
      if (const auto* fake_quantize = op.as<FakeQuantize>();
          fake_quantize != nullptr && is_fixed_8_bit(fake_quantize->encoding)) {
        if (fake_quantize->encoding == first.encoding) return rewriter_.replace({node_.inputs[0]});
        return replace_with(Requantize{first.encoding, fake_quantize->encoding}, {first.id}, fake_quantize->encoding);
      }
    }
    if (!wanted_ || !has_several_readers || node_.outputs.size() != 1) return {};
    DGN_LET(const ValueId floats, rewriter_.emit(op, node_.inputs, &node_));
    return replace_with(Requantize{{}, wanted_}, {floats}, wanted_);
  }

 private:
  struct Stored {
    ValueId id = 0;
    Encoding encoding;
  };

  // Returns the quantized tensor that a value is dequantized from, or else the value itself.
  Stored stored(ValueId id) const {
    const Node* source = rewriter_.producer(id);
    const auto* requantize = source != nullptr ? source->op.as<Requantize>() : nullptr;
    return requantize != nullptr && !requantize->output ? Stored{source->inputs[0], requantize->input} : Stored{id};
  }

  Result<ValueId> quantized_as(ValueId id, const Encoding& encoding) {
    const Stored own = stored(id);
    if (own.encoding == encoding) return own.id;
    return rewriter_.emit(Requantize{own.encoding, encoding}, {own.id});
  }

  // Replaces the node with an operator whose result is quantized to `encoding`, or is floats if that is empty.
  Status replace_with(const Op& op, const ValueIds& inputs, const Encoding& encoding) {
    if (!encoding) return rewriter_.replace(op, inputs);
    DGN_LET(const ValueId quantized, rewriter_.emit(op, inputs));
    return rewriter_.replace(Requantize{encoding, {}}, {quantized});
  }

  template <class Layer>
  Status visit_layer(Layer layer) {
    if (!is_fixed_8_bit(layer.input)) return {};
    ValueIds inputs = node_.inputs;
    if (const Stored x = stored(inputs[0]); x.encoding == layer.input) inputs[0] = x.id;
    if (inputs.size() > kResidual) {
      const Stored residual = stored(inputs[kResidual]);
      inputs[kResidual] = residual.id;
      layer.residual = residual.encoding;
    }
    layer.output = wanted_;
    return replace_with(layer, inputs, wanted_);
  }

  Status visit_concat() {
    ValueIds parts;
    for (const ValueId id : node_.inputs) {
      DGN_LET(parts.emplace_back(), quantized_as(id, wanted_));
    }
    return replace_with(node_.op, parts, wanted_);
  }

  Rewriter& rewriter_;
  const Node& node_;
  Encoding wanted_;
};

}  // namespace

Status keep_tensors_quantized(Graph& graph) {
  if (graph.is_dynamic()) return {};
  const std::vector<Encoding> wanted = wanted_encodings(graph);
  std::vector<int> layers_reading(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (as_integer_layer(node.op) != nullptr) ++layers_reading[node.inputs[0]];
  }
  const std::vector<int> uses = graph.use_counts();
  return Rewriter::run(graph, "keep tensors quantized", [&](Rewriter& rewriter, const Node& node) -> Status {
    if (node.outputs.empty()) return {};
    const ValueId result = node.outputs[0];
    return QuantizedStorage(rewriter, node, wanted[result]).visit(layers_reading[result] > 0 && uses[result] > 1);
  });
}

}  // namespace dragonet::cpu
