#include "compiler/ranges/drift.h"

#include <cmath>
#include <numeric>
#include <random>

#include "base/extremes.h"
#include "base/log.h"
#include "compiler/assemble/assembler.h"
#include "compiler/graph/state_flow.h"
#include "compiler/graph/value_ranges.h"
#include "compiler/trial/accuracy.h"
#include "compiler/trial/tally.h"

namespace dragonet::ranges {
namespace {

// Returns the graph with casts that round each accelerated node's floats to fp16. A Tracer would be too slow here,
// since it loads every node again for each call.
Result<Graph> with_fp16_rounding(Graph graph, const Assignment& assignment) {
  const std::vector<bool> masks = tolerates_saturation(graph);
  std::map<ValueId, ValueId> rounded;
  ValueIds renamed(graph.values.size());
  std::iota(renamed.begin(), renamed.end(), 0);
  const auto round = [&](ValueId id) -> Result<ValueId> {
    if (graph.type(id).dtype != DType::kFloat32 || masks[id]) return renamed[id];
    if (rounded.contains(id)) return rounded.at(id);
    ValueId result = id;
    for (const DType dtype : {DType::kFloat16, DType::kFloat32}) {
      if (graph.is_constant(id)) {
        DGN_LET(const Tensor constant, transformed(graph.constant(result), ops::Cast{dtype}));
        if (result != id) graph.values[result].constant.reset();
        result = graph.add_constant(constant);
      } else {
        DGN_LET(result, graph.add(ops::Cast{dtype}, {result}));
      }
    }
    return rounded[id] = result;
  };
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (size_t index = 0; index < nodes.size(); ++index) {
    for (ValueId& id : nodes[index].inputs) {
      DGN_LET(id, assignment.accelerated[index] ? round(id) : renamed[id]);
    }
    graph.nodes.push_back(nodes[index]);
    for (const ValueId id : nodes[index].outputs) {
      DGN_LET(renamed[id], assignment.accelerated[index] ? round(id) : id);
    }
  }
  for (ValueId& id : graph.outputs) id = renamed[id];
  return graph;
}

// A state's power and that of its error, after one call.
struct Sample {
  double signal, noise;
};

// Returns whether the error is already too large, or will be if it keeps growing at the same rate.
bool drifts(std::span<const Sample> samples) {
  constexpr double kLeastDecibels = 35;
  constexpr double kCallsInALongStream = 1 << 16;
  // This floor on the signal keeps fp16's subnormal rounding from counting as error in a state that decays to zero.
  constexpr double kLeastPower = 0x1p-28;
  const auto decibels = [](std::span<const Sample> window) {
    Sample total{0, 0};
    for (const Sample& sample : window)
      total = {total.signal + sample.signal + kLeastPower, total.noise + sample.noise};
    return decibels_of(total.noise / total.signal);
  };
  const size_t count = samples.size();
  if (count < 16) return false;
  const double early = decibels(samples.subspan(count / 8, count / 8));
  const double late = decibels(samples.last(count / 4));
  // The middle of the late window is 14 / 3 times as far into the stream as the middle of the early window.
  const double loss_per_doubling = std::isfinite(early) ? std::max(early - late, 0.0) / std::log2(14.0 / 3) : 0;
  return late - loss_per_doubling * std::log2(kCallsInALongStream / static_cast<double>(count)) < kLeastDecibels;
}

class DriftFinder {
 public:
  DriftFinder(const Tracer& tracer, std::span<const StressInput> stress_inputs)
      : tracer_(tracer), method_(tracer.method), stress_inputs_(stress_inputs), runner_(tracer.runner) {
    runner_.settings.max_loop_rounds = kMostLoopRounds;
  }

  // Returns, for each state that the method writes, whether it drifts in a stream of typical inputs or of quiet ones.
  // Quiet inputs keep a tanh or a gate from saturating, and saturation is what makes many recurrences forget.
  Result<std::vector<bool>> find(const Assignment& assignment) {
    if (!exact_) {
      DGN_LET(exact_, load(method_.graph));
    }
    DGN_LET(Graph graph, with_fp16_rounding(method_.graph, assignment));
    DGN_LET(const auto rounded, load(std::move(graph)));
    std::vector<bool> found(method_.states_written.size());
    for (const double gain : {1.0, 0x1p-6}) {
      DGN_LET(const auto samples, stream(*rounded, gain));
      for (size_t i = 0; i < found.size(); ++i) found[i] = found[i] || drifts(samples[i]);
    }
    return found;
  }

 private:
  Result<std::unique_ptr<Session>> load(Graph graph) const {
    DGN_LET(const ProgramFile file, assemble_graph(std::move(graph), tracer_.target, false, &tracer_.model));
    return runner_.load_here(file);
  }

  // Returns the samples by state and by call. The stream ends at a call that the model refuses, as when a cache is
  // full.
  Result<std::vector<std::vector<Sample>>> stream(Session& rounded, double gain) {
    std::vector<std::vector<Sample>> samples(method_.states_written.size());
    std::array<Tensors, 2> inputs = {tracer_.example(), tracer_.example()};
    for (int call = 0, calls = is_large(method_.graph) ? 32 : 256; call < calls; ++call) {
      if (runner_.helper.poll) DGN_TRY(runner_.helper.poll());
      DGN_LET(const Tensors fresh, next_inputs(gain));
      std::array<Tensors, 2> results;
      for (size_t side = 0; side < 2; ++side) {
        std::copy_n(fresh.begin(), method_.input_count(), inputs[side].begin());
        Result<Tensors> own = run_on(side == 0 ? *exact_ : rounded, 0, inputs[side]);
        if (!own.ok() && own.error().code() == ErrorCode::kCancelled) return own.error();
        if (!own.ok()) return samples;
        tracer_.take_new_states(results[side] = std::move(*own), inputs[side]);
      }
      for (size_t i = 0; i < samples.size(); ++i) {
        const TensorView exact = results[0][method_.output_count() + i].view();
        const double signal = power_of(exact);
        const double decibels = compare(exact, results[1][method_.output_count() + i].view()).decibels;
        // An overflow is not drift, and the guards will catch it.
        if (std::isnan(decibels) || decibels == -kInfinity) continue;
        samples[i].push_back({signal, signal * std::pow(10, -decibels / 10)});
      }
    }
    return samples;
  }

  // Returns one of the ordinary stress inputs, with a random factor on each element of its signals.
  Result<Tensors> next_inputs(double gain) {
    Tensors inputs =
        stress_inputs_[1 +
                       random_() % (std::ranges::count(stress_inputs_, StressInput::kOrdinary, &StressInput::kind) - 1)]
            .inputs;
    for (const size_t i : signals_) {
      if (i >= method_.input_count()) break;
      const Tensor given = inputs[i];
      const bool has_either_sign = extremes_of(given.view()).low < 0;
      DGN_LET(inputs[i], Tensor::allocate(given.type));
      for (int64_t k = 0, count = given.type.elements(); k < count; ++k) {
        const double share = static_cast<double>(random_()) / 0x1p32;
        inputs[i].view().set(k, gain * given.view().get(k) * (has_either_sign ? 3 * share - 1.5 : share + 0.5));
      }
    }
    return inputs;
  }

  const Tracer& tracer_;
  const Method& method_;
  std::span<const StressInput> stress_inputs_;
  Runner runner_;
  std::vector<size_t> signals_ = signal_inputs(method_);
  std::mt19937 random_{1};  // NOLINT(cert-msc51-cpp, bugprone-random-generator-seed)
  std::unique_ptr<Session> exact_;
};

}  // namespace

Status keep_drifting_states(const Tracer& tracer, std::span<const StressInput> stress_inputs, Assignment& assignment) {
  // A loop that reads a drifting state only seems to drift, so the first rounds move just one loop each.
  constexpr int kCarefulRounds = 3;
  const Graph& graph = tracer.method.graph;
  const std::vector<NodeIds> loops = state_loops(tracer.method);
  const auto rounds_in = [&](const NodeIds& loop) {
    return std::ranges::any_of(loop, [&](int index) {
      const Node& node = graph.nodes[index];
      return assignment.accelerated[index] && node.op.traits().moved.empty() &&
             is_float(graph.type(node.outputs[0]).dtype);
    });
  };
  DriftFinder finder(tracer, stress_inputs);
  for (int round = 0; round <= kCarefulRounds && std::ranges::any_of(loops, rounds_in); ++round) {
    DGN_LET(const std::vector<bool> found, finder.find(assignment));
    std::vector<NodeIds> drifting;
    for (size_t i = 0; i < loops.size(); ++i) {
      if (found[i] && rounds_in(loops[i])) drifting.push_back(loops[i]);
    }
    if (drifting.empty()) break;
    std::ranges::sort(drifting);
    if (round < kCarefulRounds) drifting.resize(1);
    for (const NodeIds& loop : drifting) {
      log_line(cat("The state that is fed back through ", describe(graph.nodes[loop[0]]), " drifts in fp16"));
      for (const int index : loop) {
        if (assignment.accelerated[index])
          assignment.refuse(
              index, "it feeds a state back into itself, so fp16's rounding errors would build up over many calls");
      }
    }
  }
  return {};
}

}  // namespace dragonet::ranges
