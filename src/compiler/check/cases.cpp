#include "compiler/check/cases.h"

#include "base/extremes.h"
#include "compiler/ranges/guards.h"
#include "compiler/ranges/stress_inputs.h"

namespace dragonet {
namespace {

// A stage's caches are large, and its outputs show what it reads from them.
std::vector<int> states_to_check(const Tracer& tracer) {
  return tracer.method.recipe.is_stage() ? std::vector<int>() : tracer.method.states_written;
}

Result<Case> traced_case(const Tracer& tracer, Tensors inputs, bool continues) {
  const Method& method = tracer.method;
  Case own{{method.signature, inputs, states_to_check(tracer), continues}, inputs};
  own.call.inputs.resize(method.input_count());
  DGN_LET(own.expected, tracer.run(inputs));
  own.expected.resize(method.output_count() + own.call.states.size());
  return own;
}

}  // namespace

Case example_case(const Tracer& tracer) {
  const Method& method = tracer.method;
  Case example{{method.signature, method.example}, tracer.example(), method.expected};
  example.call.presets = method.recipe.example_states;
  if (method.expected_states.empty()) return example;
  example.call.states = method.states_written;
  example.expected.insert(example.expected.end(), method.expected_states.begin(), method.expected_states.end());
  return example;
}

Result<std::vector<Case>> traced_cases(const Tracer& tracer, std::span<const Tensors> calls) {
  std::vector<Case> cases;
  for (const Tensors& call : calls) {
    Tensors inputs = tracer.example();
    inputs.erase(inputs.begin(), inputs.end() - std::ssize(tracer.method.states_read));
    inputs.insert(inputs.begin(), call.begin(), call.end());
    DGN_LET(cases.emplace_back(), traced_case(tracer, std::move(inputs), false));
  }
  return cases;
}

Result<std::vector<Case>> stage_cases(const Tracer& tracer) {
  const Method& method = tracer.method;
  std::vector<Case> cases = {example_case(tracer)};
  if (!tracer.target.accelerator) return cases;
  for (const Tensors& following : method.recipe.following) {
    Tensors inputs = cases.back().inputs;
    DGN_LET(const Tensors results, tracer.run(inputs));
    tracer.take_new_states(results, inputs);
    std::ranges::copy(following, inputs.begin());
    DGN_LET(cases.emplace_back(), traced_case(tracer, std::move(inputs), true));
  }
  return cases;
}

Result<Case> following_case(const Tracer& tracer, const Case& first, bool may_make_inputs) {
  const Method& method = tracer.method;
  const bool makes_inputs = may_make_inputs && ranges::has_placeholder_example(method);
  if (method.states_written.empty() && !makes_inputs) return first;
  Tensors inputs = first.inputs;
  if (makes_inputs) {
    DGN_LET(const Tensors typical, ranges::typical_call(tracer));
    std::copy_n(typical.begin(), method.input_count(), inputs.begin());
  }
  DGN_LET(const Tensors results, tracer.run(first.inputs));
  tracer.take_new_states(results, inputs);
  Result<Case> next = traced_case(tracer, std::move(inputs), true);
  if (!next.ok() && next.error().code() == ErrorCode::kCancelled) return next;
  // The model may refuse the call, as one with a full cache does, or give results beyond any accelerator's range.
  const auto is_ordinary = [](const Tensor& result) {
    return !is_float(result.type.dtype) || extremes_of(result.view()).magnitude() < ranges::kGuardedMost;
  };
  return next.ok() && std::ranges::all_of(next->expected, is_ordinary) ? *next : first;
}

}  // namespace dragonet
