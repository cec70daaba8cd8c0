#include "compiler/check/graph_check.h"

#include "compiler/check/cases.h"
#include "compiler/check/fault_finder.h"
#include "compiler/trial/accuracy.h"
#include "ops/quantized.h"

namespace dragonet {
namespace {

double worst_decibels(const Tensors& expected, const Tensors& actual) {
  double decibels = kInfinity;
  for (size_t i = 0; i < expected.size(); ++i)
    decibels = std::min(decibels, compare(expected[i].view(), actual[i].view()).decibels);
  return decibels;
}

}  // namespace

double pytorchs_decibels(const Graph& graph) {
  double decibels = 50;  // fp32 gives over 100, unless the model magnifies rounding errors.
  for (const Value& value : graph.values) {
    if (value.type.dtype == DType::kFloat16) decibels = std::min(decibels, kAcceleratorDecibels);
    if (value.type.dtype == DType::kBFloat16) decibels = std::min(decibels, 15.0);
  }
  return decibels;
}

Status expect_pytorchs(const Tracer& tracer, const Tensors& results) {
  // An output that is zero in theory holds nothing but rounding errors, which differ from PyTorch's.
  constexpr double kNegligibleError = 1e-5;
  const Method& method = tracer.method;
  const schema::Method& signature = tracer.model.signatures[method.signature];
  const double needed = std::min(pytorchs_decibels(method.graph), method.recipe.most_decibels);
  const Tensors expected = example_case(tracer).expected;
  for (size_t i = 0; i < expected.size(); ++i) {
    const Agreement agreement = compare(expected[i].view(), results[i].view());
    if (agreement.decibels >= needed || agreement.largest_error <= kNegligibleError) continue;
    const size_t named = method.output_count();
    const std::string subject = i < named ? cat("output '", signature.outputs[i].name)
                                          : cat("state '", tracer.model.states[method.states_written[i - named]].name);
    return fail(ErrorCode::kInternal, "the ", subject, "' of ", signature.name, " differs from ",
                method.recipe.checked_against, "'s on the example inputs, even on the CPU (",
                describe_decibels(agreement.decibels), ", where ", needed,
                " are needed). If the model magnifies rounding errors, pass ",
                "check=False; otherwise please report this fault of Dragonet's");
  }
  return {};
}

Status check_unquantized(const Tracer& tracer) {
  Roundings given;
  for (const Node& node : tracer.method.graph.nodes)
    given.push_back({node.op.as<ops::FakeQuantize>() != nullptr ? std::make_shared<Quantization>() : nullptr});
  const Case example = example_case(tracer);
  DGN_LET(const Tensors results, tracer.run(example.inputs, {}, given));
  if (std::ranges::any_of(given, [](const Rounding& rounding) { return rounding.integers != nullptr; })) {
    // One value that rounds the other way changes later ones, until the two differ as much as rounding itself makes
    // them.
    DGN_LET(const Tensors unrounded, tracer.run(example.inputs));
    const double needed = std::max(worst_decibels(example.expected, unrounded) - kSimulationSlack, 0.0);
    if (worst_decibels(example.expected, results) >= needed) return {};
  }
  return expect_pytorchs(tracer, results);
}

}  // namespace dragonet
