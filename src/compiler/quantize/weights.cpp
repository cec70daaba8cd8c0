#include "compiler/quantize/weights.h"

#include <cmath>

#include "compiler/graph/layers.h"
#include "compiler/graph/spill.h"
#include "ops/conv.h"

namespace dragonet::quantize {
namespace {

bool is_finite(const Tensor& tensor) {
  const float* values = tensor.view().as<float>();
  return std::all_of(values, values + tensor.type.elements(), [](float value) { return std::isfinite(value); });
}

// The statistics that are collected for one weight until its last use has been seen.
struct Pending {
  int uses = 0;
  std::set<WeightFormat> formats;
  std::optional<LayerMoments> moments;
  std::optional<int64_t> groups;
};

}  // namespace

int Weights::identity(const Graph& graph, ValueId weight) {
  if (const auto& stored = graph.values[weight].stored)
    return stored_identities_.try_emplace(stored, -1 - std::ssize(stored_identities_)).first->second;
  const Tensor tensor = graph.constant(weight);
  const auto [entry, is_new] = by_address_.try_emplace({tensor.bytes.data(), tensor.bytes.size()});
  if (is_new) entry->second = contents_.add(seen_.emplace_back(tensor.bytes));
  return identities_.try_emplace({entry->second, to_string(tensor.type)}, identities_.size()).first->second;
}

Status Weights::quantize(const Graph& graph, ValueId weight, const std::set<WeightFormat>& formats,
                         LayerMoments* moments, const MatrixLoops& loops, Threads threads) {
  const int id = identity(graph, weight);
  const std::vector<WeightFormat> listed(formats.begin(), formats.end());
  for (const WeightFormat& format : listed) quantized_[{id, format}] = nullptr;
  const Tensor tensor = graph.constant(weight);
  if (!is_finite(tensor)) return {};
  DGN_LET(auto results, quantize_weight(tensor, listed, moments, loops, threads));
  for (size_t i = 0; i < listed.size(); ++i) {
    if (graph.values[weight].stored) results[i].values.bytes = spilled(results[i].values.bytes);
    quantized_[{id, listed[i]}] = std::make_shared<const QuantizedWeight>(std::move(results[i]));
  }
  return {};
}

Result<std::shared_ptr<const QuantizedWeight>> Weights::get(const Graph& graph, ValueId weight,
                                                            const WeightFormat& format, const MatrixLoops& loops) {
  const std::pair key(identity(graph, weight), format);
  if (!quantized_.contains(key)) DGN_TRY(quantize(graph, weight, {format}, nullptr, loops, Threads(1)));
  return quantized_[key];
}

Status Weights::tune(std::span<const Samples> samples, const Formats& formats) {
  std::map<int, Pending> pending;
  std::map<const Node*, int> tuned;
  for (int method = 0; method < std::ssize(samples); ++method) {
    const Graph& graph = samples[method].tracer().method.graph;
    for (const Node& node : graph.nodes) {
      if (!samples[method].is_calibration() || samples[method].count() == 0) break;
      const bool has_rows = node.op.as<ops::Conv>() != nullptr || node.op.as<ops::Linear>() != nullptr;
      const std::set<WeightFormat> wanted = has_rows ? formats(method, node) : std::set<WeightFormat>();
      if (wanted.empty()) continue;
      const int id = identity(graph, node.inputs[ops::kWeight]);
      Pending& own = pending[id];
      if (own.groups.value_or(conv_groups(node.op)) != conv_groups(node.op)) continue;
      own.groups = conv_groups(node.op);
      own.formats.insert(wanted.begin(), wanted.end());
      ++own.uses;
      tuned[&node] = id;
    }
  }
  for (const Samples& own : samples) {
    const Graph& graph = own.tracer().method.graph;
    if (std::ranges::none_of(graph.nodes, [&](const Node& node) { return tuned.contains(&node); })) continue;
    const Threads threads(own.tracer().runner.settings.threads);
    const MatrixLoops& loops = *own.tracer().target.cpu->matrix_loops();
    DGN_LET(const auto calls, own.spread(own.tracer().calls_at_once()));
    DGN_TRY(own.trace("Quantizing weights", calls, [&](const Node* node, std::span<const Tensors> values) -> Status {
      if (!tuned.contains(node)) return {};
      Pending& weight = pending[tuned[node]];
      Tensors inputs;
      for (const Tensors& call : values) {
        if (is_finite(call[node->inputs[0]])) inputs.push_back(call[node->inputs[0]]);
      }
      if (!weight.moments) weight.moments.emplace(graph, *node, own.tracer().method.recipe.has_outliers);
      if (!inputs.empty()) weight.moments->add(*node, inputs, loops, threads);
      if (--weight.uses > 0) return {};
      DGN_TRY(quantize(graph, node->inputs[ops::kWeight], weight.formats, &*weight.moments, loops, threads));
      weight.moments.reset();
      return {};
    }));
  }
  return {};
}

}  // namespace dragonet::quantize
