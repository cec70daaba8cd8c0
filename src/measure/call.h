#pragma once

#include "runtime/session.h"

namespace dragonet::measure {

// A method with its inputs, ready to run.
struct Call {
  int method = 0;
  std::vector<Tensor> tensors;  // Owns the inputs' memory, unless the caller does.
  std::vector<Input> inputs;
  bool is_made_up = false;

  // Makes up inputs of the example's shapes, with the same values each time. Floats are normal noise. Integers and
  // bools are ones, since a zero could mask everything or be a divisor.
  static Result<Call> made_up(const Program& program, int method);

  void add(const Tensor& input) { inputs.push_back({tensors.emplace_back(input).view()}); }
};

}  // namespace dragonet::measure
