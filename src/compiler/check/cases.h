// The calls that a method is checked on.
#pragma once

#include "compiler/trial/trace.h"

namespace dragonet {

struct Case {
  Runner::Call call;
  Tensors inputs;    // The call's, and then the states that it finds.
  Tensors expected;  // The outputs, and then the new states if they are known.
};

// The example, with PyTorch's results.
Case example_case(const Tracer& tracer);
// Each of these calls from the initial state, with the graph's own results in fp32.
Result<std::vector<Case>> traced_cases(const Tracer& tracer, std::span<const Tensors> calls);
// A call that follows `first`, and so finds what that left in the states and in the accelerator's memory. It has the
// same inputs, unless those are placeholders.
Result<Case> following_case(const Tracer& tracer, const Case& first, bool may_make_inputs);
// A stage's example, and on an accelerator the call that its recipe has to follow.
Result<std::vector<Case>> stage_cases(const Tracer& tracer);

}  // namespace dragonet
