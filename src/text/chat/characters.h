// Character classes and case conversion, as Python's strings define them.
#pragma once

#include "text/chat/value.h"

namespace dragonet::llm::jinja {

// `set` is a member of `Characters`.
bool is_in_set(std::span<const int32_t> set, char32_t character);
bool is_space(char32_t character);

enum class Case { kLower, kUpper, kCapitalized, kTitle };
void append_in_case(Context& c, Text& to, TextView text, Case wanted);
Value in_case(Context& c, const Value& text, Case wanted);

}  // namespace dragonet::llm::jinja
