#pragma once

#include <functional>

#include "compiler/model.h"
#include "compiler/runner.h"
#include "compiler/target.h"

namespace dragonet {

// Runs a method's example on the CPU backend a node at a time.
struct Tracer {
  // Shown each input and computed value, which is freed after its last use unless this keeps a copy.
  using Visit = std::function<void(ValueId id, const Tensor& value)>;

  // The nodes that `in_fp16` marks have their inputs, weights and results rounded, as a faultless accelerator would.
  // Returns the graph's outputs.
  Result<Tensors> run(const Visit& visit, const std::vector<bool>& in_fp16 = {}) const;

  const Model& model;
  const Method& method;
  const Target& target;
  const Runner& runner;
};

}  // namespace dragonet
