#pragma once

#include "text/grammar/grammar.h"
#include "text/reply/format.h"
#include "text/reply/tools.h"

namespace dragonet::llm {

// Adds the rule of one call of any of `tools`, with arguments that satisfy its schema once they are parsed. If
// `is_thinking`, the rule first closes the thought that the prompt has opened. Markers are text in it.
Result<constraint::RuleId> add_tool_call(constraint::Grammar& grammar, const ReplyFormat& format,
                                         const std::vector<Tool>& tools, bool is_thinking);

}  // namespace dragonet::llm
