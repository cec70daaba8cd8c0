// JSON text to and from trees. Neither depends on the locale.
#pragma once

#include "base/result.h"
#include "base/tree.h"

namespace dragonet {

// Objects keep their order, and a repeated key keeps its last value, as in Python. A number is an integer if it is
// written as one and fits 64 bits. Bytes beyond ASCII are copied, so whoever reads a string checks its UTF-8.
Result<Tree> parse_json(std::string_view text);

// On one line, as Python's `json.dumps` with `ensure_ascii=False`. NaN and infinity, which JSON lacks, become text.
std::string to_json(const Tree& tree);

// The fewest digits that give `number` back, as Python's `repr`.
std::string real_text(double number);

}  // namespace dragonet
