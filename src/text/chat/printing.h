// Values as text, in each of the ways that Python has. A user's characters stay quoted, and so do their escapes.
#pragma once

#include <optional>

#include "text/chat/value.h"

namespace dragonet::llm::jinja {

// As `str`.
void write(Context& c, const Value& value, Text& to);
Value text_of(Context& c, const Value& value);
// As `repr`.
void write_literal(Context& c, const Value& value, Text& to);
// For HTML, unless it is markup already.
Value escaped(Context& c, const Value& value);

// The options of `json.dumps`.
struct JsonStyle {
  bool is_ascii = false, sorts_keys = false;
  std::optional<TextView> indent;
  TextView comma, colon;
};
void write_json(Context& c, const Value& value, const JsonStyle& style, Text& to, int depth = 0);

// `pattern % given`, with %s, %r and %d.
Value format_percents(Context& c, const Value& pattern, const Value& given);
// `pattern.format(...)`, with {}, {0} and {name}. `named` has keys and values in turn.
Value format_braces(Context& c, TextView pattern, std::span<const Value> given, const Value& named);

// The places of `keys` in their order. Equal ones keep theirs.
std::vector<uint32_t> sorted_places(Context& c, std::span<const Value> keys, bool descends);

}  // namespace dragonet::llm::jinja
