#include "compiler/trial/choices.h"

#include <cmath>

#include "compiler/trial/accuracy.h"
#include "compiler/trial/selections.h"
#include "ops/indexing.h"
#include "ops/reduce.h"

namespace dragonet {
namespace {

// Gathers the elements at the indices that a ranking gave. A pool's indices count through each flattened image.
Result<Tensor> chosen_elements(const Op& ordering, const Tensor& operand, const Tensor& positions) {
  int64_t axis = operand.type.rank() - 1;
  std::array tensors = {operand, positions};
  if (const auto* reduction = ordering.as<ops::ArgReduce>()) axis = reduction->axis;
  if (positions.type.shape.slice(0, axis) != operand.type.shape.slice(0, axis)) {
    axis = 2;
    for (Tensor& tensor : tensors) {
      const Shape& shape = tensor.type.shape;
      tensor.type.shape = shape.slice(0, axis) + Shape{shape.slice(axis, shape.size()).product()};
    }
  }
  DGN_LET(const auto results, evaluate(ops::GatherElements{axis}, tensors));
  return results[0];
}

Result<bool> ranks_alike(const Op& ordering, const Tensor& operand, const Tensor& exact, const Tensor& other,
                         double tolerance) {
  DGN_LET(const Tensor wanted, chosen_elements(ordering, operand, exact));
  DGN_LET(const Tensor chosen, chosen_elements(ordering, operand, other));
  return compare(wanted.view(), chosen.view()).largest_error <= 2 * tolerance;
}

// Two results may differ only where the operand is near a rounding boundary.
Result<bool> rounds_alike(const Op& rounding, const Tensor& operand, const TensorView& exact, const TensorView& other,
                          double tolerance) {
  std::array<Tensor, 2> ends;
  for (int side = 0; side < 2; ++side) {
    DGN_LET(const Tensor moved, Tensor::allocate(operand.type));
    for (int64_t i = 0; i < operand.type.elements(); ++i)
      moved.view().set(i, operand.view().get(i) + (side == 0 ? -tolerance : tolerance));
    DGN_LET(ends[side], transformed(moved, rounding));
  }
  for (int64_t i = 0; i < exact.type.elements(); ++i) {
    const double value = other.get(i);
    if (value != exact.get(i) && !(ends[0].view().get(i) <= value && value <= ends[1].view().get(i))) return false;
  }
  return true;
}

}  // namespace

bool is_choice(const Graph& graph, const Node& node) {
  const ops::Decision decision = node.op.traits().decision;
  return (decision == ops::Decision::kOrders || decision == ops::Decision::kRounds) && node.inputs.size() == 1 &&
         is_float(graph.type(node.inputs[0]).dtype);
}

ValueIds judged_results(const Graph& graph) {
  const Selections selections(graph);
  ValueIds ids = graph.outputs;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    if (is_choice(graph, node) && !selections.has(index)) ids.insert(ids.end(), {node.inputs[0], node.outputs[0]});
  }
  ids.insert(ids.end(), selections.sources().begin(), selections.sources().end());
  return ids;
}

ValueIds traced_results(const Graph& graph) {
  const Selections selections(graph);
  ValueIds ids = judged_results(graph);
  ids.insert(ids.end(), selections.results().begin(), selections.results().end());
  return ids;
}

bool differs_only_at_ties(const Op& choice, const Tensor& operand, const Tensor& exact, const Tensor& other,
                          double share) {
  if (exact.type != other.type) return false;
  const double tolerance = share * std::sqrt(power_of(operand.view()));
  // An index that is out of bounds gives an error here, which counts as no tie.
  const Result<bool> ties = choice.traits().decision == ops::Decision::kRounds
                                ? rounds_alike(choice, operand, exact.view(), other.view(), tolerance)
                                : ranks_alike(choice, operand, exact, other, tolerance);
  return ties.ok() && *ties;
}

}  // namespace dragonet
