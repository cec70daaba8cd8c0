#include "compiler/check/graph_check.h"

#include "compiler/check/cases.h"
#include "compiler/check/fault_finder.h"
#include "compiler/trial/accuracy.h"
#include "compiler/trial/selections.h"
#include "ops/quantized.h"

namespace dragonet {
namespace {

double worst_decibels(const Tensors& expected, const Tensors& actual) {
  double decibels = kInfinity;
  for (size_t i = 0; i < expected.size(); ++i)
    decibels = std::min(decibels, compare(expected[i].view(), actual[i].view()).decibels);
  return decibels;
}

// Runs the example, taking the result of each selection from PyTorch. With `expects_operands`, each selection's
// operands must agree with PyTorch's, so that the two could differ only at ties.
Result<Tensors> trace_with_pytorch_selections(const Tracer& tracer, const Roundings& roundings, bool expects_operands) {
  const Graph& graph = tracer.method.graph;
  const Selections selections(graph);
  const auto follow = [&](const Node* node, std::span<Tensors> calls) -> Status {
    if (node == nullptr || !selections.has(static_cast<int>(node - graph.nodes.data())) || !node->origin.decision)
      return {};
    Tensors& values = calls[0];
    const auto& [operands, result] = *node->origin.decision;
    for (size_t i = 0; i < std::min(operands.size(), node->inputs.size()) && expects_operands; ++i) {
      const Tensor& own = values[node->inputs[i]];
      if (graph.is_constant(node->inputs[i]) || own.type != operands[i].type) continue;
      DGN_TRY(expect_agreement(tracer, operands[i], own, cat("operand of ", describe(*node))));
    }
    Tensor& own = values[node->outputs[0]];
    if (own.type.dtype == result.type.dtype && own.type.elements() == result.type.elements()) own.bytes = result.bytes;
    return {};
  };
  const Tracer::Call call{tracer.example(), &roundings};
  DGN_LET(auto results, tracer.run_together({&call, 1}, follow));
  return std::move(results[0]);
}

}  // namespace

double pytorch_decibels(const Graph& graph) {
  double decibels = 50;  // fp32 gives over 100, unless the model magnifies rounding errors.
  for (const Value& value : graph.values) {
    if (value.type.dtype == DType::kFloat16) decibels = std::min(decibels, kAcceleratorDecibels);
    if (value.type.dtype == DType::kBFloat16) decibels = std::min(decibels, 15.0);
  }
  return decibels;
}

Status expect_agreement(const Tracer& tracer, const Tensor& expected, const Tensor& actual, std::string_view subject) {
  // An output that is zero in theory holds nothing but rounding errors, which differ from PyTorch's.
  constexpr double kNegligibleError = 1e-5;
  const Recipe& recipe = tracer.method.recipe;
  const double needed = std::min(pytorch_decibels(tracer.method.graph), recipe.most_decibels);
  const Agreement agreement = compare(expected.view(), actual.view());
  if (agreement.decibels >= needed || agreement.largest_error <= kNegligibleError) return {};
  return fail(ErrorCode::kInternal, "the ", subject, " of ", tracer.model.signatures[tracer.method.signature].name,
              " differs from ", recipe.checked_against, "'s on the example inputs, even on the CPU (",
              describe_decibels(agreement.decibels), ", where ", needed,
              " are needed). If the model magnifies rounding errors, pass ",
              "check=False; otherwise this is a bug in Dragonet, so please report it");
}

Status expect_pytorch_results(const Tracer& tracer, const Tensors& results) {
  const Method& method = tracer.method;
  const schema::Method& signature = tracer.model.signatures[method.signature];
  const Tensors expected = example_case(tracer).expected;
  for (size_t i = 0; i < expected.size(); ++i) {
    const size_t named = method.output_count();
    const std::string subject = i < named ? cat("output '", signature.outputs[i].name)
                                          : cat("state '", tracer.model.states[method.states_written[i - named]].name);
    DGN_TRY(expect_agreement(tracer, expected[i], results[i], cat(subject, "'")));
  }
  return {};
}

Status check_graph_in_fp32(const Tracer& tracer) {
  DGN_LET(const Tensors results, trace_with_pytorch_selections(tracer, {}, true));
  return expect_pytorch_results(tracer, results);
}

Status check_unquantized(const Tracer& tracer) {
  Roundings given;
  for (const Node& node : tracer.method.graph.nodes)
    given.push_back({node.op.as<ops::FakeQuantize>() != nullptr ? std::make_shared<Quantization>() : nullptr});
  const Case example = example_case(tracer);
  const bool came_quantized = std::ranges::any_of(given, [](const Rounding& own) { return own.integers != nullptr; });
  DGN_LET(const Tensors results, trace_with_pytorch_selections(tracer, given, !came_quantized));
  if (came_quantized) {
    // One value that rounds the other way changes later values, until the two runs differ by as much as the
    // quantization noise itself. So that noise sets the tolerance.
    DGN_LET(const Tensors unrounded, trace_with_pytorch_selections(tracer, {}, false));
    const double needed = std::max(worst_decibels(example.expected, unrounded) - kSimulationSlack, 0.0);
    if (worst_decibels(example.expected, results) >= needed) return {};
  }
  return expect_pytorch_results(tracer, results);
}

}  // namespace dragonet
