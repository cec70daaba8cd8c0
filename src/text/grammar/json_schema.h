#pragma once

#include "base/tree.h"
#include "text/grammar/grammar.h"

namespace dragonet::llm::constraint {

// Adds a rule for the JSON values that satisfy `schema`. A keyword that cannot be enforced is an error that names it.
Result<RuleId> add_json_schema(Grammar& grammar, const Tree& schema);

}  // namespace dragonet::llm::constraint
