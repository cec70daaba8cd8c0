#include "compiler/quantize/outlier_channels.h"

#include <cmath>
#include <ranges>

#include "compiler/graph/layers.h"
#include "compiler/quantize/channel_groups.h"
#include "compiler/quantize/histogram.h"
#include "ops/norm.h"

namespace dragonet::quantize {
namespace {

// With a peak of so many times a typical number, 8 bits leave that number about 23 dB.
constexpr double kWidePeak = 32;
// Scaling a layer's channels costs less than widening, and so starts earlier.
constexpr double kScaledPeak = 16;

struct Magnitudes {
  Histogram all;
  std::vector<float> channel_peaks;  // Only of a layer's result.

  double peak() const { return all.is_empty() || !all.is_finite() ? 0 : all.extremes().magnitude(); }
  double typical() const { return all.is_empty() ? 0 : all.magnitude_above(0.75); }

  void add_channels(const Tensor& tensor, int64_t axis) {
    const AxisSplit split(tensor.type.shape, axis);
    channel_peaks.resize(split.length);
    const float* x = tensor.view().as<float>();
    for (int64_t outer = 0; outer < split.outer; ++outer) {
      for (float& most : channel_peaks) {
        for (int64_t i = 0; i < split.inner; ++i) most = std::max(most, std::fabs(*x++));
      }
    }
  }
};

// The powers of two that bring the loudest channels down among the others. Empty if none stands out.
std::vector<float> outlier_factors(std::span<const float> peaks) {
  if (peaks.empty()) return {};
  std::vector<float> factors(peaks.begin(), peaks.end());
  std::ranges::sort(factors);
  const float bulk = std::max(factors[(factors.size() - 1) * 9 / 10], factors.back() / 1024);
  if (!(factors.back() > 3 * bulk)) return {};
  std::ranges::transform(peaks, factors.begin(), [&](float peak) {
    return peak > 1.5F * bulk ? std::exp2(std::ceil(std::log2(peak / bulk))) : 1.0F;
  });
  return factors;
}

// The norms of one graph, and whatever is added up for them.
class NormInputs {
 public:
  NormInputs(Graph& graph, std::function<Magnitudes&(ValueId)> seen, std::function<bool(const Node&)> is_narrow)
      : graph_(graph), flow_(graph), seen_(std::move(seen)), is_narrow_(std::move(is_narrow)) {}

  Status observe(const Samples& samples) const {
    // Outliers show in nearly every input.
    constexpr int64_t kMostCalls = 4;
    std::set<ValueId> watched;
    for (const Node& node : graph_.nodes | std::views::reverse) {
      if (!is_norm(node) && !(node.op.traits().is_sum && watched.contains(node.outputs[0]))) continue;
      for (const ValueId id : std::span(node.inputs).first(is_norm(node) ? 1 : node.inputs.size())) {
        if (source_of(id) != nullptr) watched.insert(flow_.root[id]);
      }
    }
    if (watched.empty() || !samples.is_calibration() || samples.count() == 0) return {};
    DGN_LET(const auto calls, samples.spread(std::min(kMostCalls, samples.tracer().calls_at_once())));
    DGN_TRY(samples.trace("Looking for outliers", calls, [&](const Node* node, std::span<const Tensors> values) {
      if (node == nullptr || !watched.contains(node->outputs[0])) return Status();
      Magnitudes& own = seen_(node->outputs[0]);
      for (const Tensors& call : values) {
        const Tensor& result = call[node->outputs[0]];
        own.all.add({result.view().as<float>(), static_cast<size_t>(result.type.elements())}, false);
        if (is_scalable(*node)) own.add_channels(result, channel_axis(graph_, *node));
      }
      return Status();
    }));
    return {};
  }

  Result<std::set<ValueId>> isolate() {
    for (const Node& node : graph_.nodes | std::views::reverse) {
      if (is_norm(node) && source_of(node.inputs[0]) != nullptr) {
        const Magnitudes& read = seen_(flow_.root[node.inputs[0]]);
        if (read.peak() <= kWidePeak * read.typical()) continue;
        wide_.insert(node.outputs[0]);
        protect(node.inputs[0], read.typical());
      } else if (node.op.traits().is_sum && wide_.contains(node.outputs[0])) {
        for (const ValueId id : node.inputs) protect(id, seen_(node.outputs[0]).typical());
      }
    }
    std::vector<int> uses = graph_.use_counts();
    // The last layer comes first, since a new node moves those after it.
    for (const auto& [index, factors] : scaled_ | std::views::reverse) DGN_TRY(scale(index, factors, uses));
    return wide_;
  }

 private:
  bool is_norm(const Node& node) const { return node.op.as<ops::LayerNorm>() != nullptr && is_narrow_(node); }

  bool is_scalable(const Node& node) const {
    return has_constant_parameters(graph_, node) && is_bare_layer(node.op, node.inputs.size());
  }

  // The node that makes a value's numbers, if it may be changed.
  const Node* source_of(ValueId id) const {
    const int index = flow_.producer[flow_.root[id]];
    if (index < 0) return nullptr;
    const Node& node = graph_.nodes[index];
    const bool is_plain = graph_.type(id).dtype == DType::kFloat32 && node.outputs.size() == 1;
    return is_plain && !graph_.is_dynamic(node) && is_narrow_(node) ? &node : nullptr;
  }

  // Keeps the outliers of a value from drowning numbers of the `typical` size.
  void protect(ValueId id, double typical) {
    const Node* source = source_of(id);
    if (source == nullptr) return;
    const Magnitudes& own = seen_(source->outputs[0]);
    if (!is_layer(source->op)) {
      if (own.peak() > kWidePeak * typical) wide_.insert(source->outputs[0]);
    } else if (own.peak() > kScaledPeak * typical) {
      if (auto factors = outlier_factors(own.channel_peaks); !factors.empty())
        scaled_[flow_.producer[source->outputs[0]]] = std::move(factors);
    }
  }

  Status scale(int index, std::span<const float> factors, std::vector<int>& uses) {
    uses.resize(graph_.values.size(), 1);
    DGN_TRY(rescale(graph_, uses, {.sources = {index}, .channels = std::ssize(factors)}, factors));
    Node& layer = graph_.nodes[index];
    const ValueId result = layer.outputs[0];
    const TensorType type = graph_.type(result);
    const Shape shape = Shape{std::ssize(factors)} + Dims::filled(type.rank() - 1 - channel_axis(graph_, layer), 1);
    DGN_LET(const Tensor numbers, Tensor::allocate({DType::kFloat32, shape}));
    std::ranges::copy(factors, numbers.view().as<float>());
    layer.outputs[0] = graph_.add_value({type});
    Node product{ops::Binary{"mul"}, {layer.outputs[0], graph_.add_constant(numbers)}, {result}, layer.origin};
    graph_.nodes.insert(graph_.nodes.begin() + index + 1, std::move(product));
    wide_.insert(result);
    return {};
  }

  Graph& graph_;
  Flow flow_;
  std::function<Magnitudes&(ValueId)> seen_;
  std::function<bool(const Node&)> is_narrow_;
  std::set<ValueId> wide_;
  std::map<int, std::vector<float>> scaled_;  // By the layer's position.
};

}  // namespace

Result<std::vector<std::set<ValueId>>> isolate_outlier_channels(
    Model& model, const Sites& sites, std::span<const Samples> samples,
    const std::function<bool(int method, const Node& node)>& is_narrow) {
  std::map<int, Magnitudes> by_site;
  std::vector<NormInputs> graphs;
  for (int method = 0; method < std::ssize(model.methods); ++method) {
    // A language model's stream is rotated instead.
    const bool is_stage = model.methods[method].recipe.is_stage();
    graphs.emplace_back(
        model.methods[method].graph, [&, method](ValueId id) -> Magnitudes& { return by_site[sites.of(method, id)]; },
        [&, method, is_stage](const Node& node) { return !is_stage && is_narrow(method, node); });
    DGN_TRY(graphs.back().observe(samples[method]));
  }
  std::vector<std::set<ValueId>> wide;
  for (NormInputs& graph : graphs) {
    DGN_LET(wide.emplace_back(), graph.isolate());
  }
  return wide;
}

}  // namespace dragonet::quantize
