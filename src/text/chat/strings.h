// The operations on texts that both methods and filters have.
#pragma once

#include "text/chat/value.h"

namespace dragonet::llm::jinja {

// Removes the `characters`, or white space if that is no text, from the ends that are named.
TextView stripped(Context& c, TextView text, const Value& characters, bool from_start, bool from_end);
// Replaces the first `count`, or all if that is negative.
Value replaced(Context& c, TextView text, TextView old, TextView fresh, int64_t count);
Value lines_of(Context& c, TextView text, bool keeps_ends);

}  // namespace dragonet::llm::jinja
