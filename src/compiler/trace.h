#pragma once

#include <functional>

#include "compiler/model.h"
#include "compiler/runner.h"
#include "compiler/target.h"

namespace dragonet {

// Runs a graph on the CPU backend a node at a time, and shows `visit` each input and computed value.
// A value is freed after its last use unless `visit` keeps a copy. Returns the graph's outputs.
Result<Tensors> trace(const Model& model, const Graph& graph, const Tensors& inputs, const Target& target,
                      const Runner& runner, const std::function<void(ValueId id, const Tensor& value)>& visit);

}  // namespace dragonet
