#include "compiler/check/probe_maker.h"

#include <cmath>
#include <numeric>

#include "base/extremes.h"
#include "compiler/assemble/assembler.h"
#include "compiler/check/probe_noise.h"
#include "compiler/check/probe_tolerance.h"
#include "compiler/graph/value_ranges.h"
#include "compiler/ranges/stress_inputs.h"
#include "ops/creation.h"
#include "ops/movement.h"
#include "ops/unary.h"
#include "runtime/probe.h"

namespace dragonet {
namespace {

// Returns whether a tensor passes a guard with a margin, since the device's values will differ a little.
bool is_well_within(const Guard& guard, const TensorView& tensor) {
  constexpr double kMargin = 1.5;
  Extremes own = extremes_of(tensor);
  if (guard.by_magnitude) {
    own = {kInfinity, own.magnitude()};
    for (int64_t i = 0, count = tensor.type.elements(); i < count; ++i)
      own.low = std::min(own.low, std::fabs(tensor.get(i)));
  }
  return std::min(own.low * kMargin, own.low / kMargin) >= guard.allowed.low &&
         std::max(own.high * kMargin, own.high / kMargin) <= guard.allowed.high;
}

// Simulates the method twice on the same noise. The second run adds jitter at each accelerated node, as much as a
// correct device may stray, which shows how much the model magnifies it. Nothing after a decision that could go either
// way is compared.
class ProbeMaker {
 public:
  ProbeMaker(const Tracer& tracer, const Assignment& assignment, const schema::Plan& plan)
      : tracer_(tracer),
        graph_(tracer.method.graph),
        assignment_(assignment),
        plan_(plan),
        masks_(tolerates_saturation(graph_)),
        step_of_(graph_.nodes.size(), INT32_MAX),
        is_uncertain_(graph_.values.size()) {
    find_steps();
  }

  Result<schema::Probe> make(NoiseStyle style) {
    schema::Probe probe;
    if (steps_to_run() == 0) return probe;
    Tensors inputs;
    for (size_t i = 0; i < tracer_.method.input_count(); ++i) {
      DGN_LET(inputs.emplace_back(), Tensor::allocate(graph_.type(graph_.inputs[i])));
      fill_with_noise(inputs.back().view(), probe.inputs.emplace_back(noise_for(tracer_.method, plan_, i, style)), i);
    }
    for (const int state : tracer_.method.states_read) inputs.push_back(tracer_.model.states[state].initial);
    // The expected values are not rounded to fp16, since ties would make the file's bytes depend on this machine's
    // kernels.
    const Roundings integers = roundings_of(graph_);
    Roundings all = tracer_.target.is_fp32() ? integers : roundings_of(graph_, assignment_.accelerated);
    widen_softmax_weights(graph_, all);
    const std::array calls = {Tracer::Call{inputs, &integers}, Tracer::Call{inputs, &all, nullptr, true}};
    const auto watch = [&](const Node* node, std::span<Tensors> values) {
      return node != nullptr ? see(*node, values) : see_inputs(probe, values);
    };
    const auto traced = tracer_.run_together(calls, watch);
    if (!traced.ok() && !has_ended_) {
      if (traced.error().code() == ErrorCode::kCancelled) return traced.error();
      return schema::Probe();
    }
    probe.steps = steps_to_run();
    if (probe.steps == 0) return schema::Probe();
    std::erase_if(expected_, [&](const schema::Expectation& own) { return own.step >= probe.steps; });
    // The kept results are evenly spaced, since the first have the least noise and the last cover the most nodes.
    const int64_t count = std::ssize(expected_);
    const int64_t kept = std::min(count, schema::kMostExpectations);
    for (int64_t i = 0; i < kept; ++i)
      probe.expected.push_back(expected_[i * (count - 1) / std::max<int64_t>(kept - 1, 1)]);
    return probe;
  }

 private:
  // Numbers the steps as the assembler does: one for each partition that holds more than row writes.
  void find_steps() {
    const std::map<ValueId, const Node*> row_writes = find_row_writes(tracer_.method);
    const std::vector<int> uses = graph_.use_counts();
    for (Partition& part : partition(graph_, assignment_)) {
      std::erase_if(part.nodes, [&](int index) { return row_writes.contains(graph_.nodes[index].outputs[0]); });
      if (part.nodes.empty()) continue;
      const auto step = static_cast<int32_t>(is_accelerated_.size());
      is_accelerated_.push_back(part.accelerated);
      for (const int index : part.nodes) {
        step_of_[index] = step;
        // A loop could run forever on noise. Its body has a separate probe.
        if (is_control(graph_.nodes[index])) end_before(step);
      }
      if (!part.accelerated) continue;
      const Subgraph subgraph = extract(graph_, part.nodes, uses);
      for (size_t i = 0; i < subgraph.outputs.size(); ++i) results_[subgraph.outputs[i]] = plan_.steps[step].outputs[i];
    }
  }

  void end_before(int32_t step) { end_ = std::min(end_, step); }

  // Returns the number of steps up to and including the last accelerator step that is safe to run.
  int32_t steps_to_run() const {
    int32_t steps = std::min(end_, static_cast<int32_t>(is_accelerated_.size()));
    while (steps > 0 && !is_accelerated_[steps - 1]) --steps;
    return steps;
  }

  Status see_inputs(const schema::Probe& probe, std::span<Tensors> values) const {
    for (size_t i = 0; i < probe.inputs.size(); ++i) {
      const ValueId id = graph_.inputs[i];
      if (!is_float(graph_.type(id).dtype) || probe.inputs[i].least == probe.inputs[i].most) continue;
      DGN_LET(values[1][id], jittered(values[1][id], {kFp16Jitter.relative}, id));
    }
    return {};
  }

  Status see(const Node& node, std::span<Tensors> values) {
    const int64_t index = &node - graph_.nodes.data();
    const int32_t step = step_of_[index];
    const bool follows_doubt = std::ranges::any_of(node.inputs, [&](ValueId id) { return is_uncertain_[id]; });
    const bool is_uncertain = follows_doubt || may_go_either_way(node, values);
    for (const ValueId id : node.outputs) is_uncertain_[id] = is_uncertain;
    // A different decision may lead to values that no guard or index has been tried on, so no later step runs.
    if (is_uncertain && step != INT32_MAX) end_before(step + 1);
    if (assignment_.accelerated[index] && step != INT32_MAX) {
      if (!is_in_range(node, values[1])) end_before(step);
      for (const ValueId id : node.outputs) DGN_TRY(see_result(node, id, step, values));
    }
    const int32_t steps = steps_to_run();
    has_ended_ = std::none_of(step_of_.begin() + index + 1, step_of_.end(), [&](int32_t own) { return own < steps; });
    return has_ended_ ? fail(ErrorCode::kCancelled, "the probe needs no further nodes") : Status();
  }

  Status see_result(const Node& node, ValueId id, int32_t step, std::span<Tensors> values) {
    if (!is_float(graph_.type(id).dtype)) return {};
    const ops::Traits traits = node.op.traits();
    if (!traits.selects && traits.moved.empty()) {
      DGN_LET(values[1][id], jittered(values[1][id], jitter_of(node), id));
    }
    if (!results_.contains(id) || is_uncertain_[id]) return {};
    if (auto expected = expectation_for(values[0][id].view(), values[1][id].view())) {
      expected->step = step;
      expected->slot = results_.at(id);
      expected_.push_back(std::move(*expected));
    }
    return {};
  }

  // Returns whether the node draws random numbers, or decides on floats that differ between the two runs.
  bool may_go_either_way(const Node& node, std::span<const Tensors> values) const {
    if (node.op.as<ops::Random>() != nullptr) return true;
    const bool truncates = node.op.as<ops::Cast>() != nullptr && !is_float(graph_.type(node.outputs[0]).dtype);
    return (truncates || node.op.traits().decision != ops::Decision::kNone) &&
           std::ranges::any_of(node.inputs, [&](ValueId id) {
             return is_float(graph_.type(id).dtype) &&
                    !std::ranges::equal(values[0][id].bytes.span(), values[1][id].bytes.span());
           });
  }

  // The probe must stop before a NaN or an infinity, which the NPU turns into ordinary numbers, and before a value near
  // a guard's limit, which could fail a correct device.
  bool is_in_range(const Node& node, const Tensors& values) const {
    const auto is_finite = [&](ValueId id) {
      const Extremes own = is_float(graph_.type(id).dtype) ? extremes_of(values[id].view()) : Extremes();
      return masks_[id] || (std::isfinite(own.low) && std::isfinite(own.high));
    };
    return std::ranges::all_of(node.outputs, is_finite) &&
           std::ranges::all_of(node.safeguards.guards, [&](const Guard& guard) {
             const ValueId id = guard.operand == Guard::kResult ? node.outputs[0] : node.inputs[guard.operand];
             return graph_.is_constant(id) || is_well_within(guard, values[id].view());
           });
  }

  Jitter jitter_of(const Node& node) const {
    if (node.quantization && node.quantization->output) {
      // In 8 bits, this moves a sixth of the quantized values by one. In 16 bits, a v68's matmuls are up to a dozen
      // levels off.
      const Encoding& encoding = node.quantization->output;
      return {0, encoding.scale * (encoding.bits == 8 ? 0.6 : 4), encoding.bits == 8};
    }
    const double step = node.safeguards.precise ? 0 : tracer_.target.accelerator->fp16_form(graph_, node).error_step;
    return {kFp16Jitter.relative, std::max(kFp16Jitter.absolute, step), step == 0};
  }

  const Tracer& tracer_;
  const Graph& graph_;
  const Assignment& assignment_;
  const schema::Plan& plan_;
  std::vector<bool> masks_;
  std::vector<int32_t> step_of_;       // By node: its step, or INT32_MAX for a row write.
  std::vector<bool> is_accelerated_;   // By step.
  std::map<ValueId, SlotId> results_;  // The slot of each result of the accelerator's steps.
  std::vector<bool> is_uncertain_;     // By value.
  std::vector<schema::Expectation> expected_;
  int32_t end_ = INT32_MAX;  // The first step that is not safe to run.
  bool has_ended_ = false;
};

}  // namespace

Result<schema::Probe> make_probe(const Tracer& tracer, const Assignment& assignment, const schema::Plan& plan) {
  const Method& method = tracer.method;
  // The device makes inputs of the signature's types, unless the plan lists its own.
  const auto types = method.graph.types(std::span(method.graph.inputs).first(method.input_count()));
  if (!method.listed && !std::ranges::equal(types, schema::types_of(tracer.model.signatures[method.signature].inputs)))
    return schema::Probe();
  Runner runner = tracer.runner;
  runner.settings.max_loop_rounds = ranges::kMostLoopRounds;
  const Tracer bounded{tracer.model, method, tracer.target, runner};
  DGN_LET(schema::Probe first, ProbeMaker(bounded, assignment, plan).make(NoiseStyle::kSigned));
  if (!first.expected.empty()) return first;
  DGN_LET(schema::Probe second, ProbeMaker(bounded, assignment, plan).make(NoiseStyle::kPositive));
  // A probe that compares nothing still shows that the code runs.
  return !second.expected.empty() || first.steps == 0 ? second : first;
}

std::vector<bool> methods_to_probe(const Model& model, std::span<const Assignment> assignments) {
  constexpr double kSpareWork = 1e10;
  std::vector<double> work(assignments.size());
  for (size_t i = 0; i < work.size(); ++i) {
    for (const Node& node : model.methods[i].graph.nodes) work[i] += model.methods[i].graph.work(node);
  }
  std::vector<size_t> order(work.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return work[i]; });
  std::vector<bool> chosen(work.size());
  std::set<int32_t> signatures;
  double spent = 0;
  for (const size_t i : order) {
    if (std::ranges::count(assignments[i].accelerated, true) == 0) continue;
    chosen[i] = signatures.insert(model.methods[i].signature).second || (spent += work[i]) <= kSpareWork;
  }
  return chosen;
}

int share_probe(schema::Variant& variant, int plan) {
  const schema::Plan& whole = variant.plans[plan];
  int quickest = plan;
  for (int index = static_cast<int>(variant.plans.size()) - 1; index > plan; --index) {
    schema::Plan& form = variant.plans[index];
    if (!form.is_form_of(whole)) continue;
    quickest = index;
    form.probe = whole.probe;
    bool fits = form.steps.size() == whole.steps.size();
    for (schema::Expectation& expected : form.probe.expected) {
      const std::vector<SlotId>& outputs = whole.steps[expected.step].outputs;
      fits = fits && form.steps[expected.step].outputs.size() == outputs.size();
      if (!fits) break;
      const SlotId own = form.steps[expected.step].outputs[std::ranges::find(outputs, expected.slot) - outputs.begin()];
      fits = form.slots[own].type == whole.slots[std::exchange(expected.slot, own)].type;
    }
    if (!fits) form.probe = {};
  }
  return quickest;
}

}  // namespace dragonet
