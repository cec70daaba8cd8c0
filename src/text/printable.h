// Escapes text from a file or a model, so that showing it cannot control a terminal or reorder the text around it.
#pragma once

#include <string>

#include "base/tree.h"

namespace dragonet {

// Escapes control characters, Unicode's line separators and its bidirectional overrides as Python does: \r, \x1b,
// \u202e. Newlines and tabs stay. Malformed UTF-8 becomes U+FFFD.
std::string printable(std::string_view text);

// Returns the tree as JSON that is valid UTF-8, with the same characters written as JSON's \u escapes.
std::string printable_json(const Tree& tree);

}  // namespace dragonet
