// The keywords of JSON Schema that are understood.
#pragma once

#include "base/result.h"
#include "base/tree.h"

namespace dragonet::llm::constraint {

// These are bit flags. A number is an integer or a real, and 1.0 counts as an integer.
enum JsonType : uint32_t { kNull = 1, kBoolean = 2, kInteger = 4, kReal = 8, kString = 16, kArray = 32, kObject = 64 };
inline constexpr uint32_t kAnyType = 127;

JsonType type_of(const Tree& value);
// Returns the types that a value of `type` names, or 0 if it is malformed.
uint32_t types_named(const Tree& names);
std::optional<int64_t> integer_of(const Tree& value);

// Fails unless the keyword is an annotation, or is enforced and has a value of the right kind.
Status check_keyword(const Tree::Entry& keyword, bool is_at_root);
// Returns false for an annotation, and for a keyword that only leads to other schemas of the same value.
bool constrains_by_itself(const Tree::Entry& keyword);
Error cannot_enforce(std::string_view what, std::string_view way_out = "remove it, and check the reply yourself");

}  // namespace dragonet::llm::constraint
