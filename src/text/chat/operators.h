// Python's operators, as Jinja's sandbox has them.
#pragma once

#include <compare>

#include "text/chat/value.h"

namespace dragonet::llm::jinja {

bool are_equal(Context& c, const Value& a, const Value& b);
std::partial_ordering order_of(Context& c, const Value& a, const Value& b);
// `sign` is one of == != < <= > >= in notin.
bool compare(Context& c, const Value& a, std::string_view sign, const Value& b);
// `sign` is one of + - * / // % ** ~.
Value calculate(Context& c, const Value& a, std::string_view sign, const Value& b);

// These return the first position of `part` from `start` on, and its last position. Both return npos if it is absent.
size_t find_text(Context& c, TextView text, TextView part, size_t start = 0);
size_t find_last_text(Context& c, TextView text, TextView part);

// Returns the indices of `keys` in sorted order. The sort is stable.
std::vector<uint32_t> sorted_indices(Context& c, std::span<const Value> keys, bool descends);

}  // namespace dragonet::llm::jinja
