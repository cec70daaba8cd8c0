// Detects and describes calls whose values exceed an accelerator's number formats.
#pragma once

#include "runtime/program.h"

namespace dragonet {

// Fails with kOutOfRange, and sets `at_fault`, if an input is outside the range for which the compiler verified the
// plan.
Status check_input_limits(const schema::Plan& plan, Views inputs, Slot& at_fault);

// Returns a message that names `at_fault`, which is a state or an input. If that is null, the message lists each input
// with its largest magnitude. `cause` is the backend's explanation.
std::string describe_out_of_range(const Program& program, int method, Views inputs, const Slot* at_fault,
                                  std::string_view cause);

}  // namespace dragonet
