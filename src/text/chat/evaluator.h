#pragma once

#include "text/chat/syntax.h"

namespace dragonet::llm::jinja {

// Returns the template's output, which is valid only if the context has not failed. `variables` is a dict.
Text evaluate(Context& c, const Node& root, const Value& variables);

}  // namespace dragonet::llm::jinja
