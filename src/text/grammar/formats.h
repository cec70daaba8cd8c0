// The strings that JSON Schema's `format` names.
#pragma once

#include <optional>
#include <string>

namespace dragonet::llm::constraint {

// Returns a regex whose whole matches are all of the format, or nothing if that is unknown. It may leave out rare
// forms, such as a leap second or a quoted mailbox.
std::optional<std::string> format_regex(std::string_view name);

}  // namespace dragonet::llm::constraint
