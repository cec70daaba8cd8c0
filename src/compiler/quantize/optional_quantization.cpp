// The part of Planner that decides on optional quantization. It only serves to keep a tensor in int8 between two
// integer layers, so it is applied only where it costs little accuracy.
#include <cmath>

#include "compiler/quantize/planner.h"
#include "ops/matmul.h"

namespace dragonet::quantize {

// Decides whether a node with an optional IntegerForm, such as a depthwise convolution, is quantized. Such a layer has
// large weights for its quiet channels, and those magnify the quantization noise of its input.
bool Planner::is_worth_quantizing(int node, const Annotations& annotations) const {
  // The largest tenth of the results must be this many times the noise, which gives about 30 dB overall.
  constexpr double kLeastMargin = 50;
  const Node& own = graph().nodes[node];
  const ValueId input = flow_.root[own.inputs[0]];
  const int source = flow_.producer[input];
  if (per_call_ || source < 0 || !flow_.has_one_use(input) || !ranges_.is_bounded(own.outputs[0])) return false;
  const std::optional<Quantization>& before = annotations[source];
  if (!before || !before->weight) return false;
  const Tensor weight = graph().constant(own.inputs[ops::kWeight]);
  double squares = 0;
  for (const float value : std::span(weight.view().as<float>(), weight.type.elements())) squares += value * value;
  // Uniform quantization noise has a power of scale^2 / 12.
  const double noise = encoding(input, 8).scale * std::sqrt(squares / static_cast<double>(weight.type.shape[0]) / 12);
  return ranges_.usual_magnitude(own.outputs[0]) >= kLeastMargin * noise;
}

// Returns whether a layer quantizes the value to 8 bits, directly or after a concatenation, with no graph output on the
// way.
bool Planner::is_for_integer_layer(ValueId root, const Annotations& annotations) const {
  return !flow_.is_output[root] && std::ranges::any_of(flow_.readers[root], [&](const Flow::Read& read) {
    const Node& reader = graph().nodes[read.node];
    if (reader.op.name() == "concat")
      return flow_.has_one_use(root) && is_for_integer_layer(reader.outputs[0], annotations);
    const std::optional<Quantization>& annotation = annotations[read.node];
    return annotation && annotation->weight && annotation->input(read.operand).bits == 8;
  });
}

// Returns whether a float node may read its operand in the `encoding` that the operand's other readers use. That must
// lose nothing which the next layer's quantization would keep. So the node's operands and result must be large compared
// with the scale, or a residual stream would drop its small updates. And no output may be clipped.
bool Planner::may_share(const Node& node, const Encoding& encoding, const Annotations& annotations) const {
  // A value keeps under 30 dB if its largest tenth spans fewer quantization levels than this.
  constexpr double kLeastLevels = 16;
  const auto is_large = [&](ValueId id) {
    return !graph().is_constant(id) && ranges_.is_bounded(flow_.root[id]) &&
           ranges_.usual_magnitude(flow_.root[id]) >= kLeastLevels * encoding.scale;
  };
  const ValueId result = flow_.root[node.outputs[0]];
  return is_for_integer_layer(result, annotations) && is_large(result) &&
         (!node.op.traits().is_sum || std::ranges::all_of(node.inputs, is_large));
}

// On the CPU, lets float nodes read a value's int8 form if all its other readers do, so that only that form is stored.
void Planner::share_encodings(const Precisions& precisions, Annotations& annotations) const {
  const Graph& g = graph();
  if (per_call_ || target_.accelerator) return;
  const std::vector<const Node*> producers = producers_of(g);
  const auto can_read_quantized = [&](const Flow::Read& read) {
    // Quantized values pass through a max pool, but not through the other following nodes.
    const ValueId operand = g.nodes[read.node].inputs[read.operand];
    if (operand != flow_.root[operand] && producers[operand]->op.name() != "max_pool") return false;
    return precisions[site(read.node)].activations == Activations::kInt8 &&
           target_.cpu->can_read_quantized(g, g.nodes[read.node]);
  };
  for (ValueId id = 0; id < std::ssize(g.values); ++id) {
    if (flow_.producer[id] < 0 || flow_.is_output[id]) continue;
    std::vector<Flow::Read> sharers;
    std::vector<Encoding> taken;
    for (const Flow::Read& read : flow_.readers[id]) {
      const std::optional<Quantization>& annotation = annotations[read.node];
      if (can_read_quantized(read)) {
        sharers.push_back(read);
      } else {
        taken.push_back(annotation ? annotation->input(read.operand) : Encoding());
      }
    }
    if (taken.empty() || taken[0].bits != 8 || std::ranges::count(taken, taken[0]) != std::ssize(taken)) continue;
    const auto shares = [&](const Flow::Read& read) { return may_share(g.nodes[read.node], taken[0], annotations); };
    if (!std::ranges::all_of(sharers, shares)) continue;
    for (const Flow::Read& read : sharers) {
      Quantization annotation = annotations[read.node].value_or(Quantization());
      annotation.inputs.resize(std::max(annotation.inputs.size(), read.operand + 1));
      annotation.inputs[read.operand] = taken[0];
      annotations[read.node] = annotation;
    }
  }
}

}  // namespace dragonet::quantize
