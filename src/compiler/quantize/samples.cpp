#include "compiler/quantize/samples.h"

#include "compiler/assemble/assembler.h"

namespace dragonet::quantize {
namespace {

// State keeps changing after the last input, so a short calibration set is repeated up to this many calls.
constexpr int64_t kLeastCallsWithState = 8;

bool fits(const Graph& graph, const Tensors& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!graph.is_dynamic(graph.inputs[i]) && inputs[i].type != graph.type(graph.inputs[i])) return false;
  }
  return true;
}

// Carries a method's states from one call to the next.
class StateCarrier {
 public:
  explicit StateCarrier(const Tracer& tracer) : tracer_(tracer), states_(tracer.model.states) {}

  Result<Tensors> advance(const Tensors& inputs) {
    const Method& method = tracer_.method;
    if (method.states_written.empty()) return with_states(inputs);
    if (!session_) {
      Graph exact = method.graph;
      for (Node& node : exact.nodes) node.quantization = nullptr;
      DGN_LET(const ProgramFile file, assemble_graph(std::move(exact), tracer_.target, false, &tracer_.model));
      DGN_LET(session_, tracer_.runner.load_here(file));
    }
    Result<Tensors> outputs = run_on(*session_, 0, with_states(inputs));
    if (!outputs.ok()) {
      // The call can fail because of the state, for example if a cache is full, so it is retried from the initial
      // state.
      states_ = tracer_.model.states;
      DGN_LET(outputs, run_on(*session_, 0, with_states(inputs)));
    }
    Tensors call = with_states(inputs);
    for (size_t i = 0; i < method.states_written.size(); ++i)
      states_[method.states_written[i]].initial = (*outputs)[method.output_count() + i];
    return call;
  }

 private:
  Tensors with_states(Tensors inputs) const {
    for (const int state : tracer_.method.states_read) inputs.push_back(states_[state].initial);
    return inputs;
  }

  const Tracer& tracer_;
  std::vector<StateVariable> states_;
  std::unique_ptr<Session> session_;
};

}  // namespace

Result<Samples> Samples::of(const Tracer& tracer, const Progress& progress, Fitting fitting) {
  Samples samples(tracer, progress);
  std::vector<Source>& calls = samples.calls_;
  const Method& method = tracer.method;
  if (method.recipe.is_stage() && method.audience != Audience::kCalibration) return samples;
  const bool has_example = method.has_example() && !tracer.model.signatures[method.signature].internal;
  const auto found = tracer.model.calibration.find(method.signature);
  if (found == tracer.model.calibration.end()) {
    if (has_example) calls.push_back({kExampleIndex, Role::kHeldOut});
    return samples;
  }
  samples.calibration_ = &found->second;
  std::vector<CallSummary> summaries;
  for (int64_t index = 0; index < found->second.count; ++index) {
    DGN_LET(const Tensors inputs, found->second.read(index));
    if (!fits(method.graph, inputs)) continue;
    const bool is_fitted = fitting != Fitting::kNothing && index < found->second.count - found->second.held_out;
    calls.push_back({index, is_fitted ? Role::kFitted : Role::kHeldOut});
    summaries.emplace_back(inputs);
  }
  if (calls.empty()) return samples;
  if (fitting >= Fitting::kMost) {
    const std::vector<Role> roles = choose_roles(summaries, fitting == Fitting::kAllButAtLeastOne);
    for (size_t i = 0; i < calls.size(); ++i) calls[i].role = roles[i];
  }
  for (size_t i = 0; !method.states_written.empty() && std::ssize(calls) < kLeastCallsWithState; ++i)
    calls.push_back(calls[i]);
  if (!has_example || fitting == Fitting::kEverything) return samples;
  const CallSummary example(method.example);
  const bool is_new = std::ranges::count(summaries, example.hash, &CallSummary::hash) == 0;
  if (is_new && !is_placeholder(example, summaries))
    calls.push_back({kExampleIndex, samples.count(Role::kHeldOut) > 0 ? Role::kExample : Role::kHeldOut});
  return samples;
}

Status Samples::for_each_call(const std::function<Status(int64_t index, Tensors inputs)>& visit) const {
  StateCarrier carrier(tracer_);
  for (int64_t index = 0; index < count(); ++index) {
    Tensors call = tracer_.example();
    if (calls_[index].index != kExampleIndex) {
      DGN_LET(const Tensors inputs, calibration_->read(calls_[index].index));
      DGN_LET(call, carrier.advance(inputs));
    }
    DGN_TRY(visit(index, std::move(call)));
  }
  return {};
}

Status Samples::for_each_batch(const Consume& consume) const {
  if (calls_.empty()) return {};
  const int64_t size = divide_up(count(), divide_up(count(), tracer_.calls_at_once()));
  std::vector<Tracer::Call> calls;
  return for_each_call([&](int64_t index, Tensors inputs) -> Status {
    calls.push_back({std::move(inputs)});
    if (std::ssize(calls) < size && index + 1 < count()) return {};
    DGN_TRY(consume(calls, index + 1 - std::ssize(calls)));
    calls.clear();
    return {};
  });
}

Result<std::vector<Tracer::Call>> Samples::spread_over(int64_t most, bool only_fitted) const {
  const int64_t total = only_fitted ? count(Role::kFitted) : count();
  most = std::min(most, total);
  std::vector<Tracer::Call> calls;
  int64_t seen = 0;
  DGN_TRY(for_each_call([&](int64_t index, Tensors inputs) {
    if (only_fitted && role(index) != Role::kFitted) return Status();
    const int64_t next = only_fitted ? std::ssize(calls) * total / most : (std::ssize(calls) + 1) * total / most - 1;
    if (seen++ == next) calls.push_back({std::move(inputs)});
    return Status();
  }));
  return calls;
}

Result<std::vector<Tensors>> Samples::trace(const std::string& stage, std::span<const Tracer::Call> calls,
                                            const Tracer::Watch& watch, int64_t first, int64_t total) const {
  const auto& nodes = tracer_.method.graph.nodes;
  auto outputs = tracer_.run_together(calls, [&](const Node* node, std::span<Tensors> values) -> Status {
    const double part =
        node != nullptr ? static_cast<double>(node - nodes.data() + 1) / static_cast<double>(nodes.size()) : 0;
    const auto size = static_cast<double>(calls.size());
    DGN_TRY(progress_(stage, (static_cast<double>(first) + part * size) / std::max(static_cast<double>(total), size)));
    return watch ? watch(node, values) : Status();
  });
  if (outputs.ok() || outputs.error().code() != ErrorCode::kInvalidArgument || !is_calibration()) return outputs;
  return outputs.error().within("the model fails on a calibration input");
}

}  // namespace dragonet::quantize
