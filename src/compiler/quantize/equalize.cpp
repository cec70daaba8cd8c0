#include "compiler/quantize/equalize.h"

#include <cmath>
#include <set>

#include "compiler/graph/constant_pool.h"
#include "compiler/graph/layers.h"
#include "compiler/quantize/channel_groups.h"

namespace dragonet::quantize {
namespace {

using Floats = std::vector<float>;

struct ChannelStatistics {
  Floats largest;              // Each channel's peak over all of a group's values.
  std::vector<double> powers;  // Each channel's sum of squares over the sinks' inputs.
  double count = 0;

  void add(const Tensor& tensor, int64_t axis, bool feeds_sink) {
    const AxisSplit split(tensor.type.shape, axis);
    largest.resize(split.length);
    powers.resize(split.length);
    const float* x = tensor.view().as<float>();
    for (int64_t outer = 0; outer < split.outer; ++outer) {
      for (int64_t c = 0; c < split.length; ++c, x += split.inner) {
        float most = largest[c];
        float squares = 0;
        for (int64_t i = 0; i < split.inner; ++i) {
          most = std::max(most, std::fabs(x[i]));
          squares += x[i] * x[i];
        }
        largest[c] = most;
        if (feeds_sink) powers[c] += squares;
      }
    }
    if (feeds_sink) count += static_cast<double>(split.lines());
  }
};

// Summarizes a sample of the rows of a sink's weight. For each input of a row, it keeps the largest tap and the taps'
// sum of squares.
struct SinkSummary {
  struct Entry {
    int64_t channel;
    float largest, squares;
  };

  SinkSummary(const SinkWeight& weight, const Precision& given) : precision(given), taps(weight.taps) {
    constexpr int64_t kEntries = 1 << 17;
    const int64_t count = std::clamp<int64_t>(kEntries / weight.inputs, 1, weight.rows);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t row = i * weight.rows / count;
      const float* values = weight.tensor.view().as<float>() + row * weight.inputs * taps;
      std::vector<Entry>& entries = rows.emplace_back();
      for (int64_t input = 0; input < weight.inputs; ++input) {
        Entry& entry = entries.emplace_back(Entry{weight.first_channel(row) + input});
        for (const float value : std::span(values + input * taps, taps)) {
          entry.largest = std::max(entry.largest, std::fabs(value));
          entry.squares += value * value;
        }
      }
    }
  }

  // Estimates the quantization noise in the sink's result over that result's power, assuming independent inputs.
  double noise(const ChannelStatistics& seen, const Floats& factors) const {
    // Roughly this fraction of the weights' noise remains after GPTQ.
    constexpr double kUncompensated = 0.3;
    double range = 0;
    for (size_t c = 0; c < factors.size(); ++c) range = std::max<double>(range, seen.largest[c] / factors[c]);
    const double input_scale = std::ldexp(range, static_cast<int>(1 - precision.activation_bits()));
    double signal = 1e-30;
    double total = 0;
    for (const std::vector<Entry>& row : rows) {
      double largest = 0;
      double squares = 0;
      double input_power = 0;
      for (const Entry& entry : row) {
        const double factor = factors[entry.channel];
        const double power = seen.powers[entry.channel] / seen.count;
        largest = std::max(largest, entry.largest * factor);
        squares += entry.squares * factor * factor;
        input_power += power / (factor * factor) * static_cast<double>(taps);
        signal += entry.squares * power;
      }
      const double weight_scale = std::ldexp(largest, static_cast<int>(1 - precision.weight_bits));
      total += kUncompensated * weight_scale * weight_scale * input_power + input_scale * input_scale * squares;
    }
    return total / 12 / signal;
  }

  Precision precision;
  int64_t taps;
  std::vector<std::vector<Entry>> rows;
};

// Estimates each channel's peak on unseen inputs. The observed peak is a poor guide: in ResNet-18's last layers, photos
// of other things drive quiet channels above the loudest one seen, and trusting the observed peaks cost 18 dB. So a
// channel is assumed to be as loud as most channels, unless it is a clear outlier, or is quiet and steady enough for
// its level to be trusted.
Floats likely_peaks(const ChannelStatistics& seen) {
  Floats sorted = seen.largest;
  std::ranges::sort(sorted);
  const float bulk = 4 * sorted[(sorted.size() - 1) * 9 / 10];
  Floats reach;
  for (size_t c = 0; c < sorted.size(); ++c) {
    const float largest = seen.largest[c];
    // The square of the crest factor: about 20 for noise, 40 after a ReLU, and hundreds for a feature that is seldom
    // seen.
    const double crest = largest * largest * seen.count / seen.powers[c];
    const double trusted = seen.powers[c] > 0 && seen.count >= 256 ? largest * std::max(crest / 4, 3.0) : bulk;
    reach.push_back(std::max({largest, std::min(bulk, static_cast<float>(trusted)), bulk / 256}) / bulk);
  }
  return reach;
}

// Returns the factors with the least estimated noise, or nothing if they would gain little.
std::optional<Floats> best_factors(const ChannelStatistics& seen, std::span<const SinkSummary> sinks) {
  constexpr double kWorthwhile = 0.7;
  const auto noise = [&](const Floats& factors) {
    double total = 0;
    for (const SinkSummary& sink : sinks) total += sink.noise(seen, factors);
    return total;
  };
  const Floats reach = likely_peaks(seen);
  std::optional<Floats> best;
  Floats factors(reach.size(), 1);
  double least = kWorthwhile * noise(factors);
  for (const float strength : {0.25F, 0.5F, 0.75F, 1.0F}) {
    std::ranges::transform(reach, factors.begin(), [&](float own) { return std::pow(own, strength); });
    const double own = noise(factors);
    if (!(own < least) || !std::ranges::all_of(factors, [](float factor) { return std::isnormal(factor); })) continue;
    least = own;
    best = factors;
  }
  return best;
}

// Returns the sites of layers that share a weight with another site. Rescaling would give each of them a separate copy.
std::set<int> sites_with_shared_weights(const Model& model, const Sites& sites) {
  ConstantPool contents;
  std::map<ConstantId, std::set<int>> users;
  for (int method = 0; method < std::ssize(model.methods); ++method) {
    if (model.methods[method].recipe.is_stage()) continue;
    const Graph& graph = model.methods[method].graph;
    for (const Node& node : graph.nodes) {
      if (has_constant_parameters(graph, node))
        users[contents.add(graph.constant(node.inputs[ops::kWeight]).bytes)].insert(sites.of(method, node));
    }
  }
  std::set<int> shared;
  for (const auto& [weight, own] : users) {
    if (own.size() > 1) shared.insert(own.begin(), own.end());
  }
  return shared;
}

struct Candidate {
  int method;
  ChannelGroup group;
  int site;  // The site of the group's first sink.
};

Status observe(const Samples& samples, int method, std::span<const Candidate> candidates,
               std::map<int, ChannelStatistics>& statistics) {
  const Graph& graph = samples.tracer().method.graph;
  std::map<ValueId, const Candidate*> members;
  std::set<ValueId> sink_inputs;
  for (const Candidate& candidate : candidates) {
    if (candidate.method != method) continue;
    for (const auto& [id, axis] : candidate.group.axes) members[id] = &candidate;
    for (const int index : candidate.group.sinks) sink_inputs.insert(graph.nodes[index].inputs[0]);
  }
  if (members.empty() || !samples.is_calibration() || samples.count() == 0) return {};
  DGN_LET(const auto calls, samples.spread(samples.tracer().calls_at_once()));
  DGN_TRY(samples.trace("Equalizing channels", calls, [&](const Node* node, std::span<const Tensors> values) {
    if (node == nullptr || !members.contains(node->outputs[0])) return Status();
    const ValueId id = node->outputs[0];
    for (const Tensors& call : values)
      statistics[members[id]->site].add(call[id], members[id]->group.axes.at(id), sink_inputs.contains(id));
    return Status();
  }));
  return {};
}

}  // namespace

Status equalize(Model& model, const Sites& sites, std::span<const Samples> samples,
                const std::function<Precision(int method, const Node& layer)>& precision_of) {
  const std::set<int> shared = sites_with_shared_weights(model, sites);
  std::vector<Candidate> candidates;
  for (int method = 0; method < std::ssize(model.methods); ++method) {
    if (model.methods[method].recipe.is_stage()) continue;
    const Graph& graph = model.methods[method].graph;
    const auto is_shared = [&](int index) { return shared.contains(sites.of(method, graph.nodes[index])); };
    const auto is_integer = [&](int index) { return precision_of(method, graph.nodes[index]).is_integer(); };
    for (ChannelGroup& group : find_channel_groups(graph)) {
      if (std::ranges::any_of(group.sources, is_shared) || std::ranges::any_of(group.sinks, is_shared) ||
          std::ranges::none_of(group.sinks, is_integer))
        continue;
      const int site = sites.of(method, graph.nodes[group.sinks[0]]);
      candidates.push_back({method, std::move(group), site});
    }
  }
  std::map<int, ChannelStatistics> statistics;
  for (int method = 0; method < std::ssize(model.methods); ++method)
    DGN_TRY(observe(samples[method], method, candidates, statistics));

  std::vector<std::vector<int>> uses;
  for (const Method& method : model.methods) uses.push_back(method.graph.use_counts());
  for (const auto& [method, group, site] : candidates) {
    Graph& graph = model.methods[method].graph;
    if (std::ssize(statistics[site].largest) != group.channels) continue;
    std::vector<SinkSummary> sinks;
    for (const int index : group.sinks) {
      const Precision precision = precision_of(method, graph.nodes[index]);
      if (precision.is_integer()) sinks.emplace_back(SinkWeight(graph, graph.nodes[index]), precision);
    }
    if (const auto factors = best_factors(statistics[site], sinks))
      DGN_TRY(rescale(graph, uses[method], group, *factors));
  }
  return {};
}

}  // namespace dragonet::quantize
