#include "compiler/quantize/ranges.h"

#include <cmath>

#include "compiler/graph/layers.h"
#include "compiler/graph/value_ranges.h"
#include "ops/movement.h"
#include "ops/norm.h"

namespace dragonet::quantize {
namespace {

using ops::Interval;
using ops::kEverything;

// Real inputs exceed the calibration set's range. 16 bits can spare one bit for that, and two on an output, where
// clipping changes the answer itself.
double headroom(int64_t bits, bool is_output) {
  if (bits == 16) return is_output ? 4 : 2;
  return is_output ? 1.5 : 1.05;
}

bool is_softmax(const Node& node) {
  const auto* softmax = node.op.as<ops::Softmax>();
  return softmax != nullptr && !softmax->logarithm;
}

// Returns whether a node can add a mask to scores.
bool is_addition(const Node& node) { return node.op.name() == "add"; }

double least_row_maximum(const Tensor& scores, int64_t axis) {
  const AxisSplit split(scores.type.shape, axis);
  double least = kInfinity;
  for (int64_t line = 0; line < split.lines(); ++line) {
    const float* row = scores.view().as<float>() + split.line_start(line);
    float peak = -kMaskMagnitude;
    for (int64_t i = 0; i < split.length; ++i) peak = std::max(peak, row[i * split.inner]);
    if (peak > -kMaskMagnitude) least = std::min<double>(least, peak);
  }
  return least;
}

bool writes_a_mask(const Op& op) {
  const auto* pad = op.as<ops::Pad>();
  const auto* unary = op.as<ops::Unary>();
  return (pad != nullptr && pad->value <= -kMaskMagnitude) ||
         (unary != nullptr && unary->clamp().value_or(ops::kNonNegative).low <= -kMaskMagnitude);
}

}  // namespace

Ranges::Ranges(const Graph& graph, const Flow& flow, std::function<Observations&(ValueId)> observations)
    : graph_(graph),
      flow_(flow),
      observations_(std::move(observations)),
      into_softmax_(tolerates_saturation(graph)),
      masked_(graph.values.size()) {}

void Ranges::observe(const Node* node, const Tensors& values) {
  for (const ValueId id : node != nullptr ? node->outputs : graph_.inputs) {
    if (flow_.root[id] != id || graph_.type(id).dtype != DType::kFloat32) continue;
    const auto count = static_cast<size_t>(values[id].type.elements());
    observations_(id).histogram.add({values[id].view().as<float>(), count}, into_softmax_[id]);
  }
  if (node == nullptr || !is_softmax(*node) || !is_scores(flow_.root[node->inputs[0]])) return;
  double& least = observations_(flow_.root[node->inputs[0]]).least_peak;
  least = std::min(least, least_row_maximum(values[node->inputs[0]], node->op.as<ops::Softmax>()->axis));
}

// The calibration inputs may not have masked anything, so masks are inferred from the graph's structure too.
void Ranges::find_masks() {
  const auto is_mask = [&](ValueId id, bool is_added) {
    if (!into_softmax_[id] || !is_float(graph_.type(id).dtype)) return false;
    const Histogram* seen = graph_.is_constant(id) ? nullptr : &observations_(id).histogram;
    const Interval bounds = seen != nullptr ? seen->extremes() : bounds_of(graph_.constant(id).view());
    if (seen == nullptr) return std::max(-bounds.low, bounds.high) >= kMaskMagnitude;
    return masked_[id] || seen->saw_mask() || (is_added && bounds.low == bounds.high);
  };
  for (const Node& node : graph_.nodes) {
    const ValueId result = flow_.root[node.outputs[0]];
    bool masks = writes_a_mask(node.op);
    for (const ValueId operand : node.inputs) {
      const ValueId id = flow_.root[operand];
      masked_[id] = is_mask(id, is_addition(node));
      masks |= masked_[id];
    }
    if (masks && into_softmax_[result] && !is_softmax(node)) masked_[result] = true;
  }
}

bool Ranges::is_scores(ValueId id) const {
  const auto is_by_softmax = [&](const Flow::Read& read) { return is_softmax(graph_.nodes[read.node]); };
  return !graph_.is_constant(id) && graph_.type(id).dtype == DType::kFloat32 && into_softmax_[id] &&
         std::ranges::all_of(flow_.readers[id], is_by_softmax);
}

bool Ranges::is_bounded(ValueId id) const {
  if (graph_.type(id).dtype != DType::kFloat32) return false;
  if (!graph_.is_constant(id))
    return was_observed(id) && observations_(id).histogram.is_finite() && (!masked_[id] || is_scores(id));
  const Interval bounds = range(id, 8);
  return !masked_[id] && bounds.high - bounds.low < 0x1p32;
}

bool Ranges::is_bounded_for(const Node& node, size_t operand) const {
  const ValueId id = flow_.root[node.inputs[operand]];
  const bool applies_mask =
      is_scores(flow_.root[node.outputs[0]]) && (is_addition(node) || node.op.traits().moved.has(operand));
  return is_bounded(id) || (masked_[id] && applies_mask && range(id, 8).high < kMaskMagnitude);
}

// Returns the interval that the value can reach and that its readers respond to.
Interval Ranges::useful_part(ValueId id) const {
  Interval felt = flow_.is_output[id] ? kEverything : Interval{0, 0};
  for (const Flow::Read& read : flow_.readers[id]) felt = hull(felt, graph_.nodes[read.node].op.traits().responsive);
  const Interval possible =
      flow_.producer[id] >= 0 ? possible_results(graph_, graph_.nodes[flow_.producer[id]]) : kEverything;
  return {std::max(felt.low, possible.low), std::min(felt.high, possible.high)};
}

Interval Ranges::range(ValueId id, int64_t bits) const {
  const auto [entry, is_new] = known_.try_emplace({id, graph_.is_constant(id) ? 0 : bits});
  Interval& result = entry->second;
  if (!is_new) return result;
  if (graph_.is_constant(id)) return result = bounds_of(graph_.constant(id).view());

  const Observations& seen = observations_(id);
  const Interval useful = useful_part(id);
  // The fewer the observations, the more future extremes will exceed them: by 40% for a hundred, and 4% for a million.
  const double stretch = headroom(bits, flow_.is_output[id]) * (1 + 1.25 / std::pow(seen.histogram.count() + 1, 0.25));
  // A softmax's scores are not clipped, since the largest are the very ones that count.
  if (bits == 8 && !flow_.is_output[id] && !into_softmax_[id])
    return result = seen.histogram.best_range(useful, stretch);
  Interval extremes = seen.histogram.extremes();
  if (bits == 16) {
    // A value that was hardly negative in calibration may be later, and 16 bits have room for that.
    const double reach = std::max(-extremes.low, extremes.high) / 4;
    extremes = {std::min(extremes.low, -reach), std::max(extremes.high, reach)};
  }
  result = {std::max(extremes.low * stretch, useful.low), std::min(extremes.high * stretch, useful.high)};
  if (!is_scores(id) || !std::isfinite(seen.least_peak)) return result;
  // A score this far below its row's maximum has no weight: e^-10 is 1/86 of one level in 8 bits, and e^-16 is 1/135 of
  // one in 16 bits.
  const double floor = std::min(seen.least_peak, seen.least_peak * stretch) - (bits == 8 ? 10 : 16 + result.high / 2);
  result.low = masked_[id] ? floor : std::max(result.low, floor);
  return result;
}

bool Ranges::has_outliers(ValueId id, int64_t bits) const {
  // The largest tenth of the values carry most of the signal. If they span this many levels, they keep about 40 dB.
  constexpr double kLeastLevels = 48;
  if (bits < 16 || graph_.is_constant(id) || !is_bounded(id)) return false;
  return observations_(id).histogram.magnitude_above(0.9) < kLeastLevels * encoding(id, bits).scale;
}

Encoding Ranges::encoding(ValueId id, int64_t bits) const {
  const Interval bounds = range(id, bits);
  return Encoding::spanning(bounds.low, bounds.high, bits);
}

std::optional<Encoding> Ranges::encoding_for(const Node& node, size_t operand, int64_t bits) const {
  const ValueId sum = flow_.root[node.outputs[0]];
  const ValueId id = flow_.root[node.inputs[operand]];
  if (!is_addition(node) || !is_scores(sum) || !(masked_[id] || graph_.is_constant(id))) return std::nullopt;
  // The floor is just low enough to take the largest score to the bottom of the sum's range.
  const double floor = range(sum, bits).low - std::max(range(flow_.root[node.inputs[1 - operand]], bits).high, 0.0);
  const Interval own = range(id, bits);
  return Encoding::spanning(masked_[id] ? floor : std::max(own.low, floor), own.high, bits);
}

}  // namespace dragonet::quantize
