// A case is a call that a compiled method is checked on, together with its expected results.
#pragma once

#include "compiler/trial/trace.h"

namespace dragonet {

struct Case {
  Runner::Call call;
  Tensors inputs;    // The call's inputs, followed by the states that it starts from.
  Tensors expected;  // The outputs, and then the new states if they are known.
};

// Returns the case for the example, with PyTorch's results.
Case example_case(const Tracer& tracer);
// Returns a case for each call, starting from the initial state. The expected results are the graph's own in fp32.
Result<std::vector<Case>> traced_cases(const Tracer& tracer, std::span<const Tensors> calls);
// Returns a case that runs after `first`, and so sees what that left in the states and in the accelerator's memory. It
// has the same inputs, unless those are placeholders and `may_make_inputs` is set.
Result<Case> following_case(const Tracer& tracer, const Case& first, bool may_make_inputs);
// Returns a stage's example and, on an accelerator, the calls in Recipe::following.
Result<std::vector<Case>> stage_cases(const Tracer& tracer);

}  // namespace dragonet
