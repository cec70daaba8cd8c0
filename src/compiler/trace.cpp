#include "compiler/trace.h"

#include "compiler/assembler.h"
#include "compiler/value_ranges.h"

namespace dragonet {
namespace {

Status round_to_half(Tensor& tensor) {
  const DType dtype = tensor.type.dtype;
  if (!is_float(dtype)) return {};
  DGN_LET(const Tensor narrow, transformed(tensor, ops::Cast{DType::kFloat16}));
  DGN_LET(tensor, transformed(narrow, ops::Cast{dtype}));
  return {};
}

// Huge values in a mask are saturated, not rounded to infinity.
Status round_all(Tensors& tensors, const ValueIds& ids, const std::vector<bool>& masks) {
  for (size_t i = 0; i < ids.size(); ++i) {
    if (!masks[ids[i]]) DGN_TRY(round_to_half(tensors[i]));
  }
  return {};
}

Status round_constants(Graph& step, const Node& original, const std::vector<bool>& masks) {
  for (size_t i = 0; i < original.inputs.size(); ++i) {
    const ValueId id = step.nodes[0].inputs[i];
    if (!step.is_constant(id) || masks[original.inputs[i]]) continue;
    Tensor constant = step.constant(id);
    DGN_TRY(round_to_half(constant));
    step.values[id].constant = constant.bytes;
  }
  return {};
}

}  // namespace

Result<Tensors> Tracer::run(const Visit& visit, const std::vector<bool>& in_fp16) const {
  const Graph& graph = method.graph;
  const std::vector<bool> masks = tolerates_saturation(graph);
  const std::vector<int> uses = graph.use_counts();
  std::vector<int> uses_left = uses;
  Tensors values(graph.values.size());
  const auto store = [&](const ValueIds& ids, const Tensors& tensors) {
    for (size_t i = 0; i < ids.size(); ++i) visit(ids[i], values[ids[i]] = tensors[i]);
  };
  const auto fetch = [&](const ValueIds& ids) {
    Tensors tensors;
    for (const ValueId id : ids) tensors.push_back(graph.is_constant(id) ? graph.constant(id) : values[id]);
    return tensors;
  };

  Tensors inputs = method.example;
  for (const int state : method.states_read) inputs.push_back(model.states[state].initial);
  store(graph.inputs, inputs);
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    if (runner.helper.poll) DGN_TRY(runner.helper.poll());
    const bool rounds = !in_fp16.empty() && in_fp16[index];
    Subgraph step = extract(graph, {&index, 1}, uses);
    Tensors operands = fetch(step.inputs);
    if (rounds) DGN_TRY(round_all(operands, step.inputs, masks));
    if (rounds) DGN_TRY(round_constants(step.graph, graph.nodes[index], masks));
    DGN_LET(const Bytes file, assemble_graph(std::move(step.graph), target, false, &model));
    DGN_LET(Tensors results, runner.run_here(file, 0, operands));
    if (rounds) DGN_TRY(round_all(results, step.outputs, masks));
    store(step.outputs, results);
    for (const ValueId id : graph.nodes[index].inputs) {
      if (--uses_left[id] == 0) values[id] = {};
    }
  }
  return fetch(graph.outputs);
}

}  // namespace dragonet
