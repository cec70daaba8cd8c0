// Turns a command line into a call of one of the program's methods.
#pragma once

#include "arguments.h"
#include "measure/call.h"

namespace dragonet::runner {

using measure::Call;

// Returns the number of the method that --method names, or 0 for the first.
Result<int> method_of(const Program& program, const Arguments& arguments);
// Returns whether any positional argument follows the program's path.
bool has_input_files(const Arguments& arguments);
// Reads one of those files for each of the method's inputs.
Result<Call> read_call(const Program& program, int method, const Arguments& arguments);

}  // namespace dragonet::runner
