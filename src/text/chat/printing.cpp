#include "text/chat/printing.h"

#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "text/chat/access.h"
#include "text/chat/characters.h"
#include "text/chat/operators.h"

namespace dragonet::llm::jinja {
namespace {

void write_escape(Context& c, char letter, uint32_t code, int digits, char32_t mark, Text& to) {
  std::string escape = {'\\', letter};
  while (digits-- > 0) escape += "0123456789abcdef"[code >> (4 * digits) & 15U];
  c.append(to, escape, mark);
}

// If `character` is in `plain`, writes a backslash and the letter at the same index of `letters`, and returns true.
bool write_short_escape(Context& c, char32_t character, TextView plain, std::string_view letters, Text& to) {
  const size_t found = plain.find(bare(character));
  if (found != TextView::npos) write_escape(c, letters[found], 0, 0, character & kQuoted, to);
  return found != TextView::npos;
}

void write_text_literal(Context& c, TextView text, Text& to) {
  const auto has = [&](char32_t quote) { return std::ranges::find(text, quote, bare) != text.end(); };
  const bool doubles = has('\'') && !has('"');
  c.append(to, doubles ? "\"" : "'");
  for (size_t i = 0; i < text.size() && c.ok(); ++i) {
    const char32_t code = bare(text[i]);
    if (write_short_escape(c, text[i], doubles ? U"\\\n\r\t" : U"\\\n\r\t'", "\\nrt'", to)) continue;
    if ((code >= ' ' && code < 0x7f) || is_in_set(c.characters().printable, code)) {
      c.append(to, text.substr(i, 1));
    } else {
      const int width = (code > 0xff ? 1 : 0) + (code > 0xffff ? 1 : 0);
      write_escape(c, "xuU"[width], code, 2 << width, text[i] & kQuoted, to);
    }
  }
  c.append(to, doubles ? "\"" : "'");
}

void write_json_text(Context& c, TextView text, bool is_ascii, Text& to) {
  c.append(to, "\"");
  for (size_t i = 0; i < text.size() && c.ok(); ++i) {
    const char32_t code = bare(text[i]);
    const char32_t mark = text[i] & kQuoted;
    if (write_short_escape(c, text[i], U"\"\\\b\f\n\r\t", "\"\\bfnrt", to)) continue;
    if (code >= ' ' && (!is_ascii || code < 0x7f)) {
      c.append(to, text.substr(i, 1));
      continue;
    }
    if (code > 0xffff) write_escape(c, 'u', 0xd800 + ((code - 0x10000) >> 10U), 4, mark, to);
    write_escape(c, 'u', code > 0xffff ? 0xdc00 + (code & 0x3ffU) : code, 4, mark, to);
  }
  c.append(to, "\"");
}

std::string json_scalar(const Value& value) {
  if (value.is(Kind::kNone)) return "null";
  if (value.is(Kind::kBool)) return value.is_true() ? "true" : "false";
  if (value.is(Kind::kInteger)) return cat(value.integer);
  if (std::isinf(value.real())) return value.real() > 0 ? "Infinity" : "-Infinity";
  return std::isnan(value.real()) ? "NaN" : real_text(value.real());
}

// Finding a float's shortest digits takes about as long as this many steps.
constexpr size_t kStepsOfReal = 100;

}  // namespace

void write(Context& c, const Value& value, Text& to) {
  if (value.is(Kind::kText)) return c.append(to, value.text());
  if (!value.is(Kind::kUndefined)) write_literal(c, value, to);
}

Value text_of(Context& c, const Value& value) {
  if (value.is(Kind::kText)) return value;
  Text text;
  write(c, value, text);
  return c.make(Kind::kText, std::move(text), {});
}

void write_literal(Context& c, const Value& value, Text& to) {
  if (!c.spend(value.is(Kind::kReal) ? kStepsOfReal : 1)) return;
  switch (value.kind) {
    case Kind::kUndefined: return c.append(to, "Undefined");
    case Kind::kNone: return c.append(to, "None");
    case Kind::kBool: return c.append(to, value.is_true() ? "True" : "False");
    case Kind::kInteger: return c.append(to, cat(value.integer));
    case Kind::kReal: return c.append(to, real_text(value.real()));
    case Kind::kText:
      if (value.is_markup) c.append(to, "Markup(");
      write_text_literal(c, value.text(), to);
      return c.append(to, value.is_markup ? ")" : "");
    case Kind::kList:
    case Kind::kTuple:
    case Kind::kDict: break;
    default: c.refuse("write", value); return;
  }
  const std::string_view brackets = value.is(Kind::kList) ? "[]" : value.is(Kind::kDict) ? "{}" : "()";
  c.append(to, brackets.substr(0, 1));
  for (size_t i = 0; i < value.items().size() && c.ok(); ++i) {
    if (i > 0) c.append(to, value.is(Kind::kDict) && i % 2 == 1 ? ": " : ", ");
    write_literal(c, value.items()[i], to);
  }
  c.append(to, value.is(Kind::kTuple) && value.items().size() == 1 ? ",)" : brackets.substr(1));
}

Value escaped(Context& c, const Value& value) {
  static constexpr char kEntities[][6] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  if (value.is_markup) return value;
  const Value plain = text_of(c, value);
  Text text;
  for (const char32_t& character : plain.text()) {
    const size_t found = TextView(U"&<>'\"").find(bare(character));
    found == TextView::npos ? c.append(text, {&character, 1}) : c.append(text, kEntities[found], character & kQuoted);
  }
  Value result = c.make(Kind::kText, std::move(text), {});
  result.is_markup = true;
  return result;
}

void write_json(Context& c, const Value& value, const JsonStyle& style, Text& to, int depth) {
  if (!c.spend(value.is(Kind::kReal) ? kStepsOfReal : 1)) return;
  if (value.is_within(Kind::kNone, Kind::kReal)) return c.append(to, json_scalar(value));
  if (value.is(Kind::kText)) return write_json_text(c, value.text(), style.is_ascii, to);
  const bool is_dict = value.is(Kind::kDict);
  if (!is_dict && !value.is_within(Kind::kList, Kind::kTuple)) return void(c.refuse("write as JSON", value));
  const auto start_line = [&](int level) {
    if (style.indent) c.append(to, "\n");
    for (; style.indent && level > 0; --level) c.append(to, *style.indent);
  };
  const Value all = items_of(c, value);
  const std::vector<uint32_t> places =
      is_dict && style.sorts_keys ? sorted_indices(c, all.items(), false) : std::vector<uint32_t>();
  c.append(to, is_dict ? "{" : "[");
  for (size_t i = 0; i < all.items().size() && c.ok(); ++i) {
    const size_t place = places.empty() ? i : places[i];
    if (i > 0) c.append(to, style.comma);
    start_line(depth + 1);
    if (is_dict) {
      const Value& key = all.items()[place];
      if (!key.is_within(Kind::kNone, Kind::kText)) c.refuse("write as a key of JSON", key);
      write_json(c, key.is(Kind::kText) ? key : c.from_utf8(json_scalar(key)), style, to);
      c.append(to, style.colon);
    }
    write_json(c, value.items()[is_dict ? 2 * place + 1 : place], style, to, depth + 1);
  }
  if (!all.items().empty()) start_line(depth);
  c.append(to, is_dict ? "}" : "]");
}

Value format_percents(Context& c, const Value& pattern, const Value& given) {
  std::span<const Value> rest = given.is(Kind::kTuple) ? given.items() : std::span(&given, 1);
  const TextView source = pattern.text();
  Text text;
  for (size_t i = 0; i < source.size() && c.ok(); ++i) {
    const bool starts_field = bare(source[i]) == '%';
    const char32_t letter = starts_field && ++i < source.size() ? bare(source[i]) : 0;
    if (!starts_field || letter == '%') {
      c.append(text, source.substr(i, 1));
      continue;
    }
    if (rest.empty()) return c.fail("a format has more fields than values");
    if (pattern.is_markup || (letter != 's' && letter != 'r' && (letter != 'd' || !rest[0].is_whole())))
      return c.fail("Dragonet formats only with %s, %r, and %d of an integer");
    if (letter == 'r') write_literal(c, rest[0], text);
    if (letter != 'r') write(c, letter == 'd' ? Value::of_integer(rest[0].integer) : rest[0], text);
    rest = rest.subspan(1);
  }
  // Python treats anything that can be indexed as a mapping, and does not complain if a mapping is unused.
  const bool may_be_unused = given.is(Kind::kUndefined) || given.is(Kind::kList) || given.is(Kind::kDict);
  if (!rest.empty() && !may_be_unused) return c.fail("a format has fewer fields than values");
  return c.make(Kind::kText, std::move(text), {});
}

Value format_braces(Context& c, TextView pattern, std::span<const Value> given, const Value& named) {
  Text text;
  int64_t next = 0;
  for (size_t i = 0; i < pattern.size() && c.ok(); ++i) {
    const bool is_brace = bare(pattern[i]) == '{' || bare(pattern[i]) == '}';
    if (!is_brace || (i + 1 < pattern.size() && bare(pattern[i + 1]) == bare(pattern[i]))) {
      c.append(text, pattern.substr(is_brace ? i++ : i, 1));
      continue;
    }
    const size_t end = find_text(c, pattern, U"}", i);
    if (end == TextView::npos || end == i) return c.fail("a format has a single brace");
    const Value name = c.text(pattern.substr(i + 1, end - i - 1));
    const Result<Tree> number = end == i + 1 ? Tree(next++) : parse_json(to_string(name));
    const int64_t* place = number.ok() ? number->as<int64_t>() : nullptr;
    const Value* value =
        place != nullptr && *place >= 0 && *place < std::ssize(given) ? &given[*place] : find_in_dict(c, named, name);
    if (value == nullptr) return c.fail("a format has no value for {", name, "}");
    write(c, *value, text);
    i = end;
  }
  return c.make(Kind::kText, std::move(text), {});
}

}  // namespace dragonet::llm::jinja
