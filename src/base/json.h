// Converts between JSON text and trees, independently of the locale.
#pragma once

#include "base/result.h"
#include "base/tree.h"

namespace dragonet {

// Objects keep their order, and a repeated key keeps its last value, as in Python. A number is an integer if it is
// written as one and fits 64 bits. Non-ASCII bytes are copied unchecked, so the caller must validate UTF-8.
Result<Tree> parse_json(std::string_view text);

// Writes one line, like Python's `json.dumps` with `ensure_ascii=False`. NaN and infinity become strings, since JSON
// lacks them.
std::string to_json(const Tree& tree);

// Returns the shortest text that parses back to `number`, like Python's `repr`.
std::string real_text(double number);

}  // namespace dragonet
