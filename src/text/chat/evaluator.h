#pragma once

#include "text/chat/syntax.h"

namespace dragonet::llm::jinja {

// What the template writes, unless the context has failed. `variables` is a dict.
Text evaluate(Context& c, const Node& root, const Value& variables);

}  // namespace dragonet::llm::jinja
