#pragma once

#include <string_view>

namespace dragonet {

// Whether the environment has DRAGONET_VERBOSE set. Without it, success prints nothing.
bool verbose();

// Both write a line to standard error. `print_line` always does, and `log_line` only if `verbose()`.
void print_line(std::string_view line);
void log_line(std::string_view line);

}  // namespace dragonet
