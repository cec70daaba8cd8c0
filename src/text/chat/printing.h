// Converts values to text in each of Python's ways. A user's characters keep their kQuoted bit, as do their escapes.
#pragma once

#include <optional>

#include "text/chat/value.h"

namespace dragonet::llm::jinja {

// These act like Python's `str`.
void write(Context& c, const Value& value, Text& to);
Value text_of(Context& c, const Value& value);
// Acts like Python's `repr`.
void write_literal(Context& c, const Value& value, Text& to);
// Escapes a value for HTML, unless it is already markup.
Value escaped(Context& c, const Value& value);

// The options of `json.dumps`.
struct JsonStyle {
  bool is_ascii = false, sorts_keys = false;
  std::optional<TextView> indent;
  TextView comma, colon;
};
void write_json(Context& c, const Value& value, const JsonStyle& style, Text& to, int depth = 0);

// Evaluates `pattern % given`. It supports %s, %r and %d.
Value format_percents(Context& c, const Value& pattern, const Value& given);
// Evaluates `pattern.format(...)`. It supports {}, {0} and {name}. `named` is a dict of the keyword arguments.
Value format_braces(Context& c, TextView pattern, std::span<const Value> given, const Value& named);

}  // namespace dragonet::llm::jinja
