// What to tell a caller whose values an accelerator cannot hold.
#pragma once

#include "runtime/program.h"

namespace dragonet {

// Fails with kOutOfRange, and sets `at_fault`, if an input is beyond what the compiler found the plan right for.
Status check_input_limits(const schema::Plan& plan, Views inputs, Slot& at_fault);

// Names `at_fault`, which is a state or an input; or if that is null, each input with its largest magnitude. `cause` is
// the backend's clause.
std::string describe_out_of_range(const Program& program, int method, Views inputs, const Slot* at_fault,
                                  std::string_view cause);

}  // namespace dragonet
