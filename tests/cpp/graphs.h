#pragma once

#include "compiler/graph/graph.h"
#include "ops/binary.h"
#include "ops/conv.h"
#include "support.h"

namespace dragonet::test {

struct TestGraph : Graph {
  ValueId input(const Shape& shape) {
    example.push_back(random.tensor(shape));
    return add_input(example.back().type);
  }
  ValueId weight(const Shape& shape) { return add_constant(random.tensor(shape)); }
  ValueId apply(Op op, ValueIds operands) { return must(add(std::move(op), std::move(operands))); }
  ValueId unary(const char* function, ValueId x) { return apply(ops::Unary{function}, {x}); }
  ValueId conv(ValueId x, int64_t channels) {
    return apply(ops::Conv{{{1, 1}, {1, 1}, {1, 1}, {1, 1}}},
                 {x, weight({channels, type(x).shape[1], 3, 3}), weight({channels})});
  }
  ValueId linear(ValueId x) { return apply(ops::Linear{}, {x, weight({4, type(x).shape.back()}), weight({4})}); }

  Random random{0};
  std::vector<Tensor> example;
};

// Runs a graph with the reference kernels.
inline std::vector<Tensor> run(const Graph& graph, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> values(graph.values.size());
  const auto store = [&](const ValueIds& ids, const std::vector<Tensor>& tensors) {
    for (size_t i = 0; i < ids.size(); ++i) values[ids[i]] = tensors[i];
  };
  const auto fetch = [&](const ValueIds& ids) {
    std::vector<Tensor> tensors;
    for (const ValueId id : ids) tensors.push_back(graph.is_constant(id) ? graph.constant(id) : values[id]);
    return tensors;
  };
  store(graph.inputs, inputs);
  for (const Node& node : graph.nodes) store(node.outputs, must(evaluate(node.op, fetch(node.inputs))));
  return fetch(graph.outputs);
}

}  // namespace dragonet::test
