// String operations that methods and filters share.
#pragma once

#include "text/chat/value.h"

namespace dragonet::llm::jinja {

// Strips `characters` from the chosen ends, or white space if `characters` is not a string.
TextView stripped(Context& c, TextView text, const Value& characters, bool from_start, bool from_end);
// Replaces the first `count` occurrences of `old`, or all of them if `count` is negative.
Value replaced(Context& c, TextView text, TextView old, TextView fresh, int64_t count);
Value lines_of(Context& c, TextView text, bool keeps_ends);

}  // namespace dragonet::llm::jinja
