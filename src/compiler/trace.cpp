#include "compiler/trace.h"

#include "compiler/assembler.h"

namespace dragonet {

Result<Tensors> trace(const Model& model, const Graph& graph, const Tensors& inputs, const Target& target,
                      const Runner& runner, const std::function<void(ValueId id, const Tensor& value)>& visit) {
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

  store(graph.inputs, inputs);
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    if (runner.helper.poll) DGN_TRY(runner.helper.poll());
    Subgraph step = extract(graph, {&index, 1}, uses);
    DGN_LET(const Bytes file, assemble_graph(std::move(step.graph), target, false, &model));
    DGN_LET(const Tensors results, runner.run_here(file, 0, fetch(step.inputs)));
    store(step.outputs, results);
    for (const ValueId id : graph.nodes[index].inputs) {
      if (--uses_left[id] == 0) values[id] = {};
    }
  }
  return fetch(graph.outputs);
}

}  // namespace dragonet
