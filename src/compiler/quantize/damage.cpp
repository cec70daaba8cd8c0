#include "compiler/quantize/damage.h"

#include <cmath>
#include <set>

#include "compiler/quantize/judge.h"
#include "compiler/quantize/measure.h"

namespace dragonet::quantize {
namespace {

const std::string kStage = "Ranking layers";

Rounding only(Quantization annotation) { return {std::make_shared<const Quantization>(std::move(annotation))}; }

NoiseSource value_source(const Flow& flow, const Roundings& roundings, ValueId id, const auto& counts) {
  NoiseSource source;
  const int producer = flow.producer[id];
  if (producer >= 0) {
    const Rounding& own = roundings[producer];
    const Encoding output = own.integers ? own.integers->output : Encoding();
    if ((output || own.half) && counts(producer, false, output.bits)) {
      source.nodes = {producer};
      source.alone = {{producer, own.half ? own : only({.output = output})}};
    }
  }
  const bool at_producer = !source.alone.empty();
  for (const Flow::Read& read : flow.readers[id]) {
    const Quantization* own = roundings[read.node].integers.get();
    const Encoding input = own != nullptr ? own->input(read.operand) : Encoding();
    if (!input || !counts(read.node, false, input.bits)) continue;
    source.nodes.push_back(read.node);
    if (at_producer && roundings[producer].integers && roundings[producer].integers->output.bits <= input.bits)
      continue;
    Quantization annotation;
    annotation.inputs.resize(read.operand + 1);
    annotation.inputs.back() = input;
    // A dynamic encoding, which is chosen in each call, can be simulated only as part of its layer.
    if (input.is_per_call()) {
      annotation.weight = own->weight;
      annotation.in_blocks = own->in_blocks;
    }
    source.alone.emplace_back(read.node, only(annotation));
  }
  return source;
}

// Adds each source's damage on one call.
Status try_each(const Samples& samples, const Tensors& inputs, std::span<NoiseSource* const> sources, double share) {
  const Method& method = samples.tracer().method;
  const ErrorMetric empty(method);
  const auto at_once = static_cast<size_t>(std::max<int64_t>(samples.tracer().calls_at_once() - 1, 1));
  for (size_t first = 0; first < sources.size(); first += at_once) {
    const auto batch = sources.subspan(first, std::min(at_once, sources.size() - first));
    std::vector<Roundings> trials(batch.size(), Roundings(method.graph.nodes.size()));
    std::vector<Tracer::Call> calls = {{inputs}};
    for (size_t i = 0; i < batch.size(); ++i) {
      for (const auto& [node, rounding] : batch[i]->alone) trials[i][node] = rounding;
      calls.push_back({.inputs = inputs, .roundings = &trials[i], .chooses_as_first = true});
    }
    DGN_LET(const auto outputs, samples.trace(kStage, calls, {}, static_cast<int64_t>(first), std::ssize(sources) + 1));
    for (size_t i = 0; i < batch.size(); ++i) {
      ErrorMetric error = empty;
      error.add(outputs[0], outputs[i + 1]);
      batch[i]->damage += share * std::min(error.total(), 1e6);
    }
  }
  return {};
}

// Returns the noise that each source leaves in the result of the first node that it affects.
Result<std::vector<double>> local_noise(const Samples& samples, const Tensors& inputs,
                                        std::span<const NoiseSource> sources) {
  const Tracer& tracer = samples.tracer();
  std::multimap<const Node*, size_t> by_node;
  for (size_t i = 0; i < sources.size(); ++i) by_node.emplace(&tracer.method.graph.nodes[sources[i].alone[0].first], i);
  std::vector<double> noise(sources.size());
  const Tracer::Call call{inputs};
  DGN_TRY(samples.trace(kStage, {&call, 1}, [&](const Node* node, std::span<const Tensors> values) -> Status {
    for (auto [entry, end] = by_node.equal_range(node); entry != end; ++entry) {
      const auto& [index, rounding] = sources[entry->second].alone[0];
      DGN_LET(const Tensor rounded, tracer.run_node(index, rounding, values[0]));
      noise[entry->second] = std::min(noise_ratio(values[0][node->outputs[0]], rounded), 1e6);
    }
    return {};
  }));
  return noise;
}

}  // namespace

std::vector<NoiseSource> find_sources(const Graph& graph, const Flow& flow, const Roundings& roundings,
                                      const std::function<bool(int node, bool is_weight, int64_t bits)>& counts) {
  std::vector<NoiseSource> sources;
  const auto add_values = [&](const ValueIds& ids) {
    for (const ValueId id : ids) {
      if (flow.root[id] != id || !is_float(graph.type(id).dtype)) continue;
      if (NoiseSource source = value_source(flow, roundings, id, counts); !source.alone.empty())
        sources.push_back(std::move(source));
    }
  };
  add_values(graph.inputs);
  std::set<ValueId> constants;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Quantization* own = roundings[index].integers.get();
    if (own != nullptr && own->weight && counts(index, true, own->weight->bits))
      sources.push_back({true, {index}, {{index, only({.weight = own->weight})}}});
    for (const ValueId id : graph.nodes[index].inputs) {
      if (graph.is_constant(id) && constants.insert(id).second) add_values({id});
    }
    add_values(graph.nodes[index].outputs);
  }
  return sources;
}

Status measure_damage(const Samples& samples, std::span<NoiseSource> sources, double work) {
  constexpr int64_t kMostCalls = 8;
  // The overhead of visiting a node, and of each element of its result, in multiply-adds.
  constexpr double kNodeWork = 1e6;
  constexpr double kElementWork = 30;
  const Graph& graph = samples.tracer().method.graph;
  // On average, a trial shares the first half of its nodes with the exact run.
  double trial = 1;
  for (const Node& node : graph.nodes)
    trial +=
        (graph.work(node) + kNodeWork + kElementWork * static_cast<double>(graph.type(node.outputs[0]).elements())) / 2;
  const auto trials = static_cast<int64_t>(std::clamp(work / trial, 8.0, 1e9));
  if (sources.empty()) return {};
  DGN_LET(const auto calls, samples.spread_over_all(std::clamp<int64_t>(trials / std::ssize(sources), 1, kMostCalls)));
  if (calls.empty()) return {};

  std::vector<NoiseSource*> tried;
  for (NoiseSource& source : sources) tried.push_back(&source);
  std::vector<double> noise;
  const auto noise_of = [&](const NoiseSource* source) { return noise[source - sources.data()]; };
  if (trials < std::ssize(sources)) {
    DGN_LET(noise, local_noise(samples, calls[0].inputs, sources));
    std::ranges::stable_sort(tried, std::greater(), noise_of);
  }
  const std::span<NoiseSource*> chosen = std::span(tried).first(std::min<size_t>(trials, tried.size()));
  std::ranges::sort(chosen);
  for (const Tracer::Call& call : calls)
    DGN_TRY(try_each(samples, call.inputs, chosen, 1.0 / static_cast<double>(calls.size())));
  if (chosen.size() == tried.size()) return {};

  std::vector<double> gains;
  for (const NoiseSource* source : chosen) gains.push_back(source->damage / std::max(noise_of(source), 1e-30));
  std::ranges::sort(gains);
  for (NoiseSource* source : std::span(tried).subspan(chosen.size()))
    source->damage = noise_of(source) * gains[gains.size() / 2];
  return {};
}

}  // namespace dragonet::quantize
