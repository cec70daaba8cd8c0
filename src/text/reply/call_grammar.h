#pragma once

#include "text/grammar/grammar.h"
#include "text/reply/format.h"
#include "text/reply/tools.h"

namespace dragonet::llm {

// Adds a rule for one call of any of `tools`, whose parsed arguments satisfy the tool's schema. If `is_thinking`, the
// rule first closes the reasoning that the prompt has opened. The rule matches markers as ordinary text.
Result<constraint::RuleId> add_tool_call(constraint::Grammar& grammar, const ReplyFormat& format,
                                         const std::vector<Tool>& tools, bool is_thinking);

}  // namespace dragonet::llm
