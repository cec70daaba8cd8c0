#include "compiler/quantize/outlier_channels.h"

#include <cmath>
#include <numeric>
#include <ranges>

#include "compiler/graph/layers.h"
#include "compiler/passes/passes.h"
#include "compiler/quantize/channel_groups.h"
#include "compiler/quantize/flow.h"
#include "compiler/quantize/histogram.h"
#include "ops/norm.h"

namespace dragonet::quantize {
namespace {

// If the peak is this many times a typical value, 8 bits leave the typical value about 23 dB.
constexpr double kWidePeak = 32;
// Scaling a layer's channels costs less than 16 bits do, so it starts at a lower ratio.
constexpr double kScaledPeak = 16;

struct Magnitudes {
  Histogram all;
  std::vector<float> channel_peaks;  // Collected only for a layer's result and for an MLP's hidden neurons.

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

// Returns the powers of two that bring the loudest channels down to the level of the others, or an empty list if no
// channel stands out.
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

// Returns the indices of the quiet neurons and of the few loudest, if removing the loudest shrinks the range a lot.
std::optional<std::array<std::vector<int64_t>, 2>> quiet_and_loud(std::span<const float> peaks) {
  // The NPU processes this many channels at a time anyway.
  constexpr int64_t kLoud = 32;
  if (std::ssize(peaks) < 4 * kLoud) return std::nullopt;
  std::vector<int64_t> order(peaks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t neuron) { return peaks[neuron]; });
  if (!(peaks[order[0]] > 3 * peaks[order[kLoud]])) return std::nullopt;
  const auto cut = order.begin() + kLoud;
  return std::array{std::vector(cut, order.end()), std::vector(order.begin(), cut)};
}

// Gathers the given indices along one axis of a float32 tensor.
Result<Tensor> positions_of(const Tensor& tensor, int axis, std::span<const int64_t> positions) {
  const AxisSplit split(tensor.type.shape, axis);
  TensorType type = tensor.type;
  type.shape[axis] = std::ssize(positions);
  DGN_LET(Tensor part, Tensor::allocate(type));
  const float* from = tensor.view().as<float>();
  auto* to = part.view().as<float>();
  for (int64_t outer = 0; outer < split.outer; ++outer) {
    for (const int64_t at : positions)
      to = std::copy_n(from + (outer * split.length + at) * split.inner, split.inner, to);
  }
  return part;
}

// Finds and treats the outliers in one graph's norm inputs, and in the terms that are added up to form them.
class NormInputs {
 public:
  NormInputs(Graph& graph, std::function<Magnitudes&(ValueId)> seen, std::function<bool(const Node&)> is_narrow)
      : graph_(graph), flow_(graph), seen_(std::move(seen)), is_narrow_(std::move(is_narrow)) {}

  Status observe(const Samples& samples) const {
    // Outliers show in nearly every input.
    constexpr int64_t kMostCalls = 4;
    std::set<ValueId> watched;
    std::set<ValueId> neurons;
    for (const Node& node : graph_.nodes | std::views::reverse) {
      if (!is_norm(node) && !(node.op.traits().is_sum && watched.contains(node.outputs[0]))) continue;
      for (const ValueId id : std::span(node.inputs).first(is_norm(node) ? 1 : node.inputs.size())) {
        const Node* source = source_of(id);
        if (source == nullptr) continue;
        watched.insert(source->outputs[0]);
        if (!mlp_ending_in(*source).empty()) neurons.insert(source->inputs[0]);
      }
    }
    if (watched.empty() || !samples.is_calibration() || samples.count() == 0) return {};
    DGN_LET(const auto calls, samples.spread(std::min(kMostCalls, samples.tracer().calls_at_once())));
    DGN_TRY(samples.trace("Looking for outliers", calls, [&](const Node* node, std::span<const Tensors> values) {
      if (node == nullptr) return Status();
      const ValueId id = node->outputs[0];
      for (const Tensors& call : values) {
        if (neurons.contains(id)) seen_(id).add_channels(call[id], call[id].type.rank() - 1);
        if (!watched.contains(id)) continue;
        seen_(id).all.add({call[id].view().as<float>(), static_cast<size_t>(call[id].type.elements())}, false);
        if (is_scalable(*node)) seen_(id).add_channels(call[id], channel_axis(graph_, *node));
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
    if (outlier_layers_.empty()) return wide_;
    std::vector<Node> nodes;
    for (const Node& node : graph_.nodes) {
      DGN_LET(const std::vector<Node> others, outlier_layers_.contains(&node) ? remedy(node) : std::vector{node});
      nodes.insert(nodes.end(), others.begin(), others.end());
    }
    graph_.nodes = std::move(nodes);
    DGN_TRY(passes::remove_dead_code(graph_));
    const std::vector<int> uses = graph_.use_counts();
    for (size_t id = 0; id < uses.size(); ++id) {
      if (uses[id] == 0) graph_.values[id].constant.reset();
    }
    return wide_;
  }

 private:
  bool is_norm(const Node& node) const { return node.op.as<ops::LayerNorm>() != nullptr && is_narrow_(node); }

  bool is_scalable(const Node& node) const {
    return has_constant_parameters(graph_, node) && is_bare_layer(node.op, node.inputs.size());
  }

  // Returns the node that computes a value's elements if that node may be changed, or else null.
  const Node* source_of(ValueId id) const {
    const int index = flow_.producer[flow_.root[id]];
    if (index < 0) return nullptr;
    const Node& node = graph_.nodes[index];
    const bool is_plain = graph_.type(id).dtype == DType::kFloat32 && node.outputs.size() == 1;
    return is_plain && !graph_.is_dynamic(node) && is_narrow_(node) ? &node : nullptr;
  }

  // Marks a value's producer for treatment if its outliers would leave values of the `typical` size too few levels.
  void protect(ValueId id, double typical) {
    const Node* source = source_of(id);
    if (source == nullptr) return;
    const Magnitudes& own = seen_(source->outputs[0]);
    if (!is_layer(source->op)) {
      if (own.peak() > kWidePeak * typical) wide_.insert(source->outputs[0]);
    } else if (own.peak() > kScaledPeak * typical) {
      outlier_layers_.insert(source);
    }
  }

  // Returns the MLP that ends in the linear layer `last`: a linear layer, an optional unary function and `last`, with
  // no other readers in between. Returns an empty list if there is no such MLP.
  std::vector<const Node*> mlp_ending_in(const Node& last) const {
    const auto is_linear = [&](const Node* node) {
      return node != nullptr && node->op.as<ops::Linear>() != nullptr && has_constant_parameters(graph_, *node);
    };
    const auto before = [&](const Node* node) {
      const ValueId id = node->inputs[0];
      return flow_.root[id] == id && flow_.has_one_use(id) ? source_of(id) : nullptr;
    };
    if (!is_linear(&last) || !is_scalable(last)) return {};
    std::vector<const Node*> chain = {before(&last), &last};
    if (chain[0] != nullptr && chain[0]->op.as<ops::Unary>() != nullptr) chain.insert(chain.begin(), before(chain[0]));
    return is_linear(chain[0]) ? chain : std::vector<const Node*>();
  }

  // Returns the nodes that replace a layer whose result has outliers.
  Result<std::vector<Node>> remedy(const Node& layer) {
    const std::vector<const Node*> mlp = mlp_ending_in(layer);
    if (const auto halves = mlp.empty() ? std::nullopt : quiet_and_loud(seen_(layer.inputs[0]).channel_peaks))
      return split(mlp, *halves);
    const std::vector<float> factors = outlier_factors(seen_(layer.outputs[0]).channel_peaks);
    return factors.empty() ? std::vector{layer} : scale(layer, factors);
  }

  // Splits an MLP into one for the quiet neurons and a small 16-bit one for the loud neurons, and adds their results.
  Result<std::vector<Node>> split(std::span<const Node* const> mlp,
                                  const std::array<std::vector<int64_t>, 2>& neurons) {
    const Node& last = *mlp.back();
    std::vector<Node> nodes;
    Node sum{ops::Binary{"add"}, {}, last.outputs, last.origin};
    for (const bool is_loud : {false, true}) {
      ValueId x = mlp[0]->inputs[0];
      for (const Node* node : mlp) {
        ValueIds inputs = {x};
        for (const ValueId id : std::span(node->inputs).subspan(1)) {
          Result<Tensor> part = graph_.constant(id);
          if (node != &last || inputs.size() == ops::kWeight) {
            part = positions_of(graph_.constant(id), node == &last ? 1 : 0, neurons[is_loud ? 1 : 0]);
          } else if (is_loud) {
            part = Tensor::allocate(graph_.type(id));
          }
          DGN_LET(const Tensor parameter, part);
          inputs.push_back(graph_.add_constant(parameter));
        }
        DGN_LET(Node own, graph_.make_node(node->op, inputs, node->origin));
        x = nodes.emplace_back(std::move(own)).outputs[0];
        if (is_loud) wide_.insert(x);
      }
      sum.inputs.push_back(x);
    }
    wide_.insert(sum.outputs[0]);
    nodes.push_back(std::move(sum));
    return nodes;
  }

  // Divides a layer's output channels by `factors`, and adds a 16-bit multiplication that restores them.
  Result<std::vector<Node>> scale(Node layer, std::span<const float> factors) {
    for (ValueId& id : std::span(layer.inputs).subspan(1)) {
      DGN_LET(const Tensor scaled, scaled_runs(graph_.constant(id), graph_.type(id).elements() / std::ssize(factors),
                                               [&](int64_t channel) { return 1 / factors[channel]; }));
      id = graph_.add_constant(scaled);
    }
    const ValueId result = layer.outputs[0];
    const TensorType type = graph_.type(result);
    const Shape shape = Shape{std::ssize(factors)} + Dims::filled(type.rank() - 1 - channel_axis(graph_, layer), 1);
    DGN_LET(const Tensor numbers, Tensor::allocate({DType::kFloat32, shape}));
    std::ranges::copy(factors, numbers.view().as<float>());
    layer.outputs[0] = graph_.add_value({type});
    wide_.insert(result);
    const Node product{ops::Binary{"mul"}, {layer.outputs[0], graph_.add_constant(numbers)}, {result}, layer.origin};
    return std::vector{layer, product};
  }

  Graph& graph_;
  Flow flow_;
  std::function<Magnitudes&(ValueId)> seen_;
  std::function<bool(const Node&)> is_narrow_;
  std::set<ValueId> wide_;
  std::set<const Node*> outlier_layers_;  // Layers with outliers in their results.
};

}  // namespace

Result<std::vector<std::set<ValueId>>> isolate_outlier_channels(
    Model& model, const Sites& sites, std::span<const Samples> samples,
    const std::function<bool(int method, const Node& node)>& is_narrow) {
  std::map<int, Magnitudes> by_site;
  std::vector<NormInputs> graphs;
  for (int method = 0; method < std::ssize(model.methods); ++method) {
    // A language model's residual stream is rotated instead; see rotate_stream.h.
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
