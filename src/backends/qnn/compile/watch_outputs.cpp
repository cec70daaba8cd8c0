#include "backends/qnn/compile/rewrites.h"
#include "compiler/graph/layers.h"
#include "ops/reduce.h"

namespace dragonet::qnn {
namespace {

// The CPU scans this many elements faster than the NPU starts a reduction.
constexpr int64_t kMostScannedWhole = 1024;

// Returns each value's innermost axis in the NPU's memory. A reduction is cheap if it keeps that axis.
std::vector<int64_t> channel_axes(const Graph& graph) {
  std::vector<int64_t> axes;
  for (const Value& value : graph.values) axes.push_back(value.type.rank() - 1);
  for (const Node& node : graph.nodes) {
    const int rank = graph.type(node.outputs[0]).rank();
    const auto is_image = [&](ValueId id) { return rank > 2 && graph.type(id).rank() == rank && axes[id] == 1; };
    const bool keeps_layout = !is_layer(node.op) && std::ranges::any_of(node.inputs, is_image);
    if (any_conv(node.op) != nullptr || keeps_layout) axes[node.outputs[0]] = 1;
  }
  return axes;
}

class WatchWriter {
 public:
  explicit WatchWriter(Graph& graph) : graph_(graph), channel_axes_(channel_axes(graph)) {}

  Status add(const Node& node, const Guard& guard) {
    const bool is_result = guard.operand == Guard::kResult;
    const ValueId id = is_result ? node.outputs[0] : node.inputs[guard.operand];
    Watch watch{0, guard.allowed.low, guard.allowed.high,
                is_result ? cat(describe(node), " overflows fp16")
                          : cat("an operand of ", describe(node), " is too small or too large for fp16")};
    const bool is_output = std::ranges::count(graph_.outputs, id) > 0;
    const bool is_whole = is_output || graph_.type(id).elements() <= kMostScannedWhole;
    // For symmetric bounds, one maximum of the magnitudes tests both ends.
    const bool folds_sign = !is_whole && watch.low == -watch.high;
    ValueId seen = id;
    if (guard.by_magnitude || folds_sign) {
      DGN_LET(seen, graph_.add(ops::Unary{"abs"}, {id}, node.origin));
    }
    if (is_whole) return report(seen, watch);
    Dims axes;
    std::ranges::copy_if(Dims::iota(graph_.type(id).rank()), std::back_inserter(axes),
                         [&](int64_t axis) { return axis != channel_axes_[id]; });
    if (axes.empty()) return report(seen, watch);
    for (const bool is_top : {true, false}) {
      if (is_top ? watch.high == kInfinity : watch.low == -kInfinity || folds_sign) continue;
      DGN_LET(const ValueId extremes, graph_.add(ops::Reduce{is_top ? "amax" : "amin", axes}, {seen}, node.origin));
      DGN_TRY(report(extremes, watch));
    }
    return {};
  }

  std::vector<Watch> watches;

 private:
  Status report(ValueId id, Watch watch) {
    watch.output = static_cast<int32_t>(std::ranges::find(graph_.outputs, id) - graph_.outputs.begin());
    if (watch.output == std::ssize(graph_.outputs)) graph_.outputs.push_back(id);
    watches.push_back(std::move(watch));
    return {};
  }

  Graph& graph_;
  std::vector<int64_t> channel_axes_;
};

}  // namespace

Result<std::vector<Watch>> add_watch_outputs(Graph& graph) {
  WatchWriter writer(graph);
  for (const Node& node : std::vector(graph.nodes)) {
    for (const Guard& guard : node.safeguards.guards) DGN_TRY(writer.add(node, guard));
  }
  return writer.watches;
}

}  // namespace dragonet::qnn
