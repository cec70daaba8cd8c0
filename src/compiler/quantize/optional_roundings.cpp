// The roundings that only keep a tensor in codes between two integer layers. Each is made where it costs little
// accuracy.
#include <cmath>

#include "compiler/quantize/planner.h"
#include "ops/matmul.h"

namespace dragonet::quantize {

// A depthwise layer has large weights for its quiet channels, and those magnify the rounding errors of its input.
bool Planner::is_worth_rounding(int node, const Records& records) const {
  // The largest tenth of the results must be so many times that noise, which leaves them about 30 dB in all.
  constexpr double kLeastMargin = 50;
  const Node& own = graph().nodes[node];
  const ValueId input = flow_.root[own.inputs[0]];
  const int source = flow_.producer[input];
  if (per_call_ || source < 0 || !flow_.has_one_use(input) || !ranges_.is_bounded(own.outputs[0])) return false;
  const std::optional<Quantization>& before = records[source];
  if (!before || !before->weight) return false;
  const Tensor weight = graph().constant(own.inputs[ops::kWeight]);
  double squares = 0;
  for (const float value : std::span(weight.view().as<float>(), weight.type.elements())) squares += value * value;
  // A rounding error has the power of a twelfth of a step's square.
  const double noise = encoding(input, 8).scale * std::sqrt(squares / static_cast<double>(weight.type.shape[0]) / 12);
  return ranges_.usual_magnitude(own.outputs[0]) >= kLeastMargin * noise;
}

// Whether a layer rounds the value to 8 bits, at once or after a concatenation, and it is no output on the way.
bool Planner::is_for_integer_layer(ValueId root, const Records& records) const {
  return !flow_.is_output[root] && std::ranges::any_of(flow_.readers[root], [&](const Flow::Read& read) {
    const Node& reader = graph().nodes[read.node];
    if (reader.op.name() == "concat")
      return flow_.has_one_use(root) && is_for_integer_layer(reader.outputs[0], records);
    const std::optional<Quantization>& record = records[read.node];
    return record && record->weight && record->input(read.operand).bits == 8;
  });
}

// Sharing must lose nothing that the next layer's own rounding would keep. So all that the node reads and gives must be
// large beside a step, or a residual stream would drop its small updates. And an output must not be clipped.
bool Planner::may_share(const Node& node, const Encoding& encoding, const Records& records) const {
  // If its largest tenth has fewer, a value keeps under 30 dB.
  constexpr double kLeastSteps = 16;
  const auto is_large = [&](ValueId id) {
    return !graph().is_constant(id) && ranges_.is_bounded(flow_.root[id]) &&
           ranges_.usual_magnitude(flow_.root[id]) >= kLeastSteps * encoding.scale;
  };
  const ValueId result = flow_.root[node.outputs[0]];
  return is_for_integer_layer(result, records) && is_large(result) &&
         (!node.op.traits().is_sum || std::ranges::all_of(node.inputs, is_large));
}

void Planner::share_roundings(const Precisions& precisions, Records& records) const {
  const Graph& g = graph();
  if (per_call_ || target_.accelerator) return;
  const std::vector<const Node*> producers = producers_of(g);
  const auto can_read_quantized = [&](const Flow::Read& read) {
    // Codes pass through a max pool, but not through the other nodes that only pass values on.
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
      const std::optional<Quantization>& record = records[read.node];
      if (can_read_quantized(read)) {
        sharers.push_back(read);
      } else {
        taken.push_back(record ? record->input(read.operand) : Encoding());
      }
    }
    if (taken.empty() || taken[0].bits != 8 || std::ranges::count(taken, taken[0]) != std::ssize(taken)) continue;
    const auto shares = [&](const Flow::Read& read) { return may_share(g.nodes[read.node], taken[0], records); };
    if (!std::ranges::all_of(sharers, shares)) continue;
    for (const Flow::Read& read : sharers) {
      Quantization record = records[read.node].value_or(Quantization());
      record.inputs.resize(std::max(record.inputs.size(), read.operand + 1));
      record.inputs[read.operand] = taken[0];
      records[read.node] = record;
    }
  }
}

}  // namespace dragonet::quantize
