#pragma once

#include "format/schema.h"

namespace dragonet {

// Checks a call's inputs against the method's: their dtypes, fixed sizes, and the sizes that may vary.
Status check_inputs(const schema::Method& method, Views inputs);
// Checks that the inputs have aligned data. Call `check_count` before this or `check_inputs`.
Status check_memory(const schema::Method& method, Views inputs);
Status check_count(const char* role, const schema::Method& method, std::span<const schema::Port> ports, size_t given);

}  // namespace dragonet
