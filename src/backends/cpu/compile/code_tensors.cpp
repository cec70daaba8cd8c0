// An operator that gives codes is followed by their conversion to floats, which stands for its old result. A reader
// that takes codes looks behind that conversion, and the rewriter drops it once nothing else reads it.
#include "backends/cpu/compile/code_tensors.h"

#include "compiler/graph/rewriter.h"
#include "ops/codes.h"
#include "ops/movement.h"
#include "ops/quantized.h"

namespace dragonet::cpu {
namespace {

using namespace ops;

// Null unless the node is a pool that codes can go through.
const Pool* pool_for_codes(const Node& node) {
  const auto* pool = node.op.as<Pool>();
  const bool fits = pool != nullptr && pool->channels_last && pool->pooling != Pooling::kArgMax &&
                    pool->kernel.size() == 2 && pool->kernel[0] * pool->kernel[1] <= QuantizedPool::kMostTaps;
  return fits ? pool : nullptr;
}

// For each value, the encoding that all its readers round it to, at once or after only picking among its elements.
std::vector<Encoding> wanted_encodings(const Graph& graph) {
  std::vector<Encoding> wanted(graph.values.size());
  std::vector<bool> is_read(graph.values.size());
  for (const ValueId id : graph.outputs) is_read[id] = true;
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    Encoding first;
    if (const IntegerLinear* layer = as_integer_layer(node.op)) first = layer->input;
    if (const auto* rounding = node.op.as<FakeQuantize>()) first = rounding->encoding;
    if (const auto* recode = node.op.as<Requantize>()) first = recode->output;
    const Pool* pool = pool_for_codes(node);
    const bool joins = node.op.as<Concat>() != nullptr;
    if (joins || node.op.as<Reshape>() != nullptr || (pool != nullptr && pool->pooling == Pooling::kMax))
      first = wanted[node.outputs[0]];
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId id = node.inputs[i];
      const bool rounds = (i == 0 || joins) && is_fixed_in_bytes(first) && graph.type(id).dtype == DType::kFloat32 &&
                          graph.type(id).elements() > 0;
      wanted[id] = rounds && (!is_read[id] || wanted[id] == first) ? first : Encoding();
      is_read[id] = true;
    }
  }
  return wanted;
}

class CodeKeeper {
 public:
  CodeKeeper(Rewriter& rewriter, const Node& node, const Encoding& wanted)
      : rewriter_(rewriter), node_(node), wanted_(wanted) {}

  // `has_several_readers` says that rounding the result once is better than leaving that to each of them.
  Status visit(bool has_several_readers) {
    const Op& op = node_.op;
    if (const auto* linear = op.as<IntegerLinear>()) return visit_layer(*linear);
    if (const auto* conv = op.as<IntegerConv>()) return visit_layer(*conv);
    if (const auto* depthwise = op.as<ops::IntegerDepthwise>()) return visit_layer(*depthwise);
    if (const auto* scale = op.as<ScaleChannels>())
      return give(ScaleChannels{scale->activation, wanted_}, node_.inputs, wanted_);
    if (op.as<Concat>() != nullptr && wanted_ &&
        std::ranges::any_of(node_.inputs, [&](ValueId id) { return stored(id).encoding.bits == 8; }))
      return visit_concat();
    if (const Stored first = node_.inputs.empty() ? Stored() : stored(node_.inputs[0]); first.encoding) {
      if (op.as<Reshape>() != nullptr) return give(op, {first.id}, first.encoding);
      if (const Pool* pool = pool_for_codes(node_)) {
        const Encoding output = pool->pooling == Pooling::kMax ? first.encoding : wanted_;
        return give(QuantizedPool{*pool, first.encoding, output}, {first.id}, output);
      }
      if (const auto* recode = op.as<Requantize>()) {
        DGN_LET(const ValueId codes, in_codes(node_.inputs[0], recode->output));
        return rewriter_.replace({codes});
      }
      if (const auto* rounding = op.as<FakeQuantize>(); rounding != nullptr && is_fixed_in_bytes(rounding->encoding)) {
        if (rounding->encoding == first.encoding) return rewriter_.replace({node_.inputs[0]});
        return give(Requantize{first.encoding, rounding->encoding}, {first.id}, rounding->encoding);
      }
    }
    if (!wanted_ || !has_several_readers || node_.outputs.size() != 1) return {};
    DGN_LET(const ValueId floats, rewriter_.emit(op, node_.inputs, &node_));
    return give(Requantize{{}, wanted_}, {floats}, wanted_);
  }

 private:
  struct Stored {
    ValueId id = 0;
    Encoding encoding;
  };

  // The codes behind a value, or else its floats.
  Stored stored(ValueId id) const {
    const Node* source = rewriter_.producer(id);
    const auto* recode = source != nullptr ? source->op.as<Requantize>() : nullptr;
    return recode != nullptr && !recode->output ? Stored{source->inputs[0], recode->input} : Stored{id};
  }

  Result<ValueId> in_codes(ValueId id, const Encoding& encoding) {
    const Stored own = stored(id);
    if (own.encoding == encoding) return own.id;
    return rewriter_.emit(Requantize{own.encoding, encoding}, {own.id});
  }

  // Replaces the node with an operator that gives codes in `encoding`, or floats if that is empty.
  Status give(const Op& op, const ValueIds& inputs, const Encoding& encoding) {
    if (!encoding) return rewriter_.replace(op, inputs);
    DGN_LET(const ValueId codes, rewriter_.emit(op, inputs));
    return rewriter_.replace(Requantize{encoding, {}}, {codes});
  }

  template <class Layer>
  Status visit_layer(Layer layer) {
    if (!is_fixed_in_bytes(layer.input)) return {};
    ValueIds inputs = node_.inputs;
    if (const Stored x = stored(inputs[0]); x.encoding == layer.input) inputs[0] = x.id;
    if (inputs.size() > kResidual) {
      const Stored residual = stored(inputs[kResidual]);
      inputs[kResidual] = residual.id;
      layer.residual = residual.encoding;
    }
    layer.output = wanted_;
    return give(layer, inputs, wanted_);
  }

  Status visit_concat() {
    ValueIds parts;
    for (const ValueId id : node_.inputs) {
      DGN_LET(parts.emplace_back(), in_codes(id, wanted_));
    }
    return give(node_.op, parts, wanted_);
  }

  Rewriter& rewriter_;
  const Node& node_;
  Encoding wanted_;
};

}  // namespace

Status keep_tensors_in_codes(Graph& graph) {
  if (graph.is_dynamic()) return {};
  const std::vector<Encoding> wanted = wanted_encodings(graph);
  std::vector<int> layers_reading(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (as_integer_layer(node.op) != nullptr) ++layers_reading[node.inputs[0]];
  }
  const std::vector<int> uses = graph.use_counts();
  return Rewriter::run(graph, "keep tensors in codes", [&](Rewriter& rewriter, const Node& node) -> Status {
    if (node.outputs.empty()) return {};
    const ValueId result = node.outputs[0];
    return CodeKeeper(rewriter, node, wanted[result]).visit(layers_reading[result] > 0 && uses[result] > 1);
  });
}

}  // namespace dragonet::cpu
