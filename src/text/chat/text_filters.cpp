// The filters of one text or number.
#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "text/chat/access.h"
#include "text/chat/builtins.h"
#include "text/chat/characters.h"
#include "text/chat/operators.h"
#include "text/chat/printing.h"
#include "text/chat/strings.h"

namespace dragonet::llm::jinja {
namespace {

// Several filters just call the string method of the same name on the value's text.
Value as_method(const Call& call) {
  Arguments arguments{{text_of(call.c, call[0])}};
  if (call.has(1)) arguments.given.push_back(call[1]);
  return call_builtin(call.c, text_methods(), "method", call.c.from_utf8(call.name == "trim" ? "strip" : call.name),
                      arguments);
}

Value json_filter(const Call& call) {
  Context& c = call.c;
  JsonStyle style{.is_ascii = call[1].is_true(), .sorts_keys = call[4].is_true(), .comma = U", ", .colon = U": "};
  const Value indent = call[2].is_whole() ? calculate(c, c.text(U" "), "*", call[2]) : call[2];
  if (call.has_some(2)) {
    if (!indent.is(Kind::kText)) return c.refuse("indent by", indent);
    style.indent = indent.text();
    style.comma = U",";
  }
  const Value separators = call.has_some(3) ? items_of(c, call[3]) : Value();
  if (call.has_some(3)) {
    if (separators.items().size() != 2) return c.fail("'tojson' takes two separators");
    style.comma = separators.items()[0].text();
    style.colon = separators.items()[1].text();
  }
  Text text;
  write_json(c, call[0], style, text);
  return c.make(Kind::kText, std::move(text), {});
}

Value replace_filter(const Call& call) {
  Context& c = call.c;
  return replaced(c, text_of(c, call[0]).text(), text_of(c, call[1]).text(), text_of(c, call[2]).text(),
                  call.has_some(3) ? call.integer(3, -1) : -1);
}

// Jinja's `title` filter finds word boundaries differently from `str.title`.
Value title_filter(const Call& call) {
  const Value whole = text_of(call.c, call[0]);
  const auto divides = [](char32_t own) {
    return is_space(own) || TextView(U"-({[<").find(bare(own)) != TextView::npos;
  };
  Text text;
  for (TextView rest = whole.text(); !rest.empty() && call.c.ok();) {
    const size_t size = std::max<size_t>(std::ranges::find_if(rest, divides) - rest.begin(), 1);
    append_in_case(call.c, text, rest.substr(0, 1), Case::kUpper);
    append_in_case(call.c, text, rest.substr(1, size - 1), Case::kLower);
    rest.remove_prefix(size);
  }
  return call.c.make(Kind::kText, std::move(text), {});
}

Value indent_filter(const Call& call) {
  Context& c = call.c;
  const Value indent = !call.has(1)         ? c.text(U"    ")
                       : call[1].is_whole() ? calculate(c, c.text(U" "), "*", call[1])
                                            : call[1];
  if (!indent.is(Kind::kText)) return c.refuse("indent by", indent);
  const Value lines = lines_of(c, Text(call.text(0)) + U'\n', false);
  Text text;
  for (const Value& line : lines.items()) {
    const bool is_first = &line == lines.items().data();
    if (!is_first) c.append(text, "\n");
    if (is_first ? call[2].is_true() : line.is_true() || call[3].is_true()) c.append(text, indent.text());
    c.append(text, line.text());
  }
  Value result = c.make(Kind::kText, std::move(text), {});
  result.is_markup = call[0].is_markup;
  return result;
}

Value format_filter(const Call& call) {
  if (call.arguments.named.is_true()) return call.c.fail("Dragonet's 'format' takes no argument by name");
  Values given;
  for (const Value& value : std::span(call.arguments.given).subspan(1)) call.c.push(given, value);
  return format_percents(call.c, text_of(call.c, call[0]), call.c.sequence(Kind::kTuple, std::move(given)));
}

// Parses an ASCII string as a number, or returns none. Python accepts a few forms that JSON does not, so they are
// rewritten first.
Value number_in(Context& c, const Value& text) {
  std::string digits = to_string(c.text(stripped(c, text.text(), {}, true, true)));
  const bool is_negative = digits.starts_with('-');
  if (is_negative || digits.starts_with('+')) digits.erase(0, 1);
  const auto is_digit = [&](size_t at) { return at < digits.size() && digits[at] >= '0' && digits[at] <= '9'; };
  if (!c.spend(digits.size()) || !is_digit(digits.starts_with('.') ? 1 : 0)) return Value(Kind::kNone);
  std::string json = "0";
  for (size_t i = 0; i < digits.size(); ++i) {
    if (json == "0" && is_digit(i)) json.clear();
    if (digits[i] != '_' || !is_digit(i - 1) || !is_digit(i + 1)) json += digits[i];
    if (digits[i] == '.' && !is_digit(i + 1)) json += '0';
  }
  const Result<Tree> number = parse_json(cat(is_negative ? "-" : "", json));
  return number.ok() ? c.from_tree(*number, 0) : Value(Kind::kNone);
}

Value number_filter(const Call& call) {
  if (call[0].is(Kind::kUndefined)) return call.c.refuse("calculate with", call[0]);
  const Value number = call[0].is(Kind::kText) ? number_in(call.c, call[0]) : call[0];
  const bool wants_real = call.name == "float";
  if (!number.is_number()) return call.has(1) ? call[1] : wants_real ? Value::of_real(0) : Value::of_integer(0);
  if (wants_real) return Value::of_real(number.real());
  if (number.is_whole()) return Value::of_integer(number.integer);
  if (!(std::abs(number.real()) < 0x1p63)) return call.c.fail("an integer does not fit 64 bits");
  return Value::of_integer(static_cast<int64_t>(number.real()));
}

Value absolute_filter(const Call& call) {
  if (call[0].is(Kind::kReal)) return Value::of_real(std::abs(call[0].real()));
  return calculate(call.c, Value::of_integer(0), call[0].integer < 0 ? "-" : "+", call[0]);
}

Value default_filter(const Call& call) {
  if (!call[0].is(Kind::kUndefined) && (!call[2].is_true() || call[0].is_true())) return call[0];
  return call.has(1) ? call[1] : call.c.text({});
}

Value string_filter(const Call& call) {
  Value text = text_of(call.c, call[0]);
  text.is_markup |= call.name == "safe";
  return text;
}

}  // namespace

Builtins text_filters() {
  static constexpr Builtin kAll[] = {{"trim chars", as_method},
                                     {"length|count", [](const Call& call) { return length_of(call.c, call[0]); }},
                                     {"tojson ensure_ascii indent separators sort_keys", json_filter},
                                     {"string|safe", string_filter},
                                     {"default|d default_value boolean", default_filter},
                                     {"lower|upper|capitalize", as_method},
                                     {"title", title_filter},
                                     {"replace !old !new count", replace_filter},
                                     {"indent width first blank", indent_filter},
                                     {"format *", format_filter},
                                     {"escape|e", [](const Call& call) { return escaped(call.c, call[0]); }},
                                     {"int|float default", number_filter},
                                     {"abs", absolute_filter}};
  return kAll;
}

}  // namespace dragonet::llm::jinja
