#pragma once

#include "text/reply/format.h"
#include "text/reply/tools.h"

namespace dragonet::llm {

struct ParsedCalls {
  Tree::List calls;           // Each has a "name" and its "arguments". It is empty if the text is malformed.
  bool ends_in_text = false;  // The text stops inside a string, so a closing marker after it is part of that string.
};

// Parses the text between a call's markers. The schemas of `tools` supply the types that XML does not show.
ParsedCalls parse_calls(std::string_view text, const ReplyFormat& format, const std::vector<Tool>& tools);

}  // namespace dragonet::llm
