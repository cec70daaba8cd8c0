// The strings that JSON Schema's `format` names.
#pragma once

#include <optional>
#include <string>

namespace dragonet::llm::constraint {

// Returns a regex whose full matches are all valid in the format, or nothing if the format is unknown. It may leave out
// rare forms, such as a leap second or a quoted mailbox.
std::optional<std::string> format_regex(std::string_view name);

}  // namespace dragonet::llm::constraint
