// Matches the regular expressions that cut a text into words. The compiler has turned each into steps.
#pragma once

#include "base/result.h"
#include "text/schema.h"

namespace dragonet::llm {

Status validate(const Pattern& pattern);
// Adds each match to `words`, and each stretch between two. It fails rather than take more than linear time.
Status split(const Pattern& pattern, std::u32string_view text, std::vector<std::u32string_view>& words);

}  // namespace dragonet::llm
