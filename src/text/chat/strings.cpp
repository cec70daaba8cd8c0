#include "text/chat/strings.h"

#include <algorithm>

#include "text/chat/access.h"
#include "text/chat/builtins.h"
#include "text/chat/characters.h"
#include "text/chat/operators.h"
#include "text/chat/printing.h"

namespace dragonet::llm::jinja {
namespace {

constexpr size_t kNowhere = TextView::npos;

// A method of a markup string returns markup.
Value like_object(const Call& call, Value text) {
  text.is_markup = call[0].is_markup;
  return text;
}

Value part_of_object(const Call& call, TextView part) { return like_object(call, call.c.text(part)); }

Value strip_method(const Call& call) {
  if (call.has_some(1)) call.text(1);
  return part_of_object(call, stripped(call.c, call.text(0), call[1], call.name != "rstrip", call.name != "lstrip"));
}

// Returns the position of the first or the last white space.
size_t find_space(Context& c, TextView text, bool from_end) {
  for (size_t i = 0; i < text.size() && c.spend(); ++i) {
    if (const size_t at = from_end ? text.size() - 1 - i : i; is_space(text[at])) return at;
  }
  return kNowhere;
}

Value split_method(const Call& call) {
  Context& c = call.c;
  const bool from_end = call.name == "rsplit";
  const bool at_spaces = !call.has_some(1);
  const TextView separator = at_spaces ? U" " : call.text(1);
  if (separator.empty()) return c.fail("it splits at an empty text");
  TextView rest = call.text(0);
  Values parts;
  for (const int64_t most = call.integer(2, -1); c.ok();) {
    if (at_spaces) rest = stripped(c, rest, {}, !from_end, from_end);
    const size_t at = std::ssize(parts) == most ? kNowhere
                      : at_spaces               ? find_space(c, rest, from_end)
                      : from_end                ? find_last_text(c, rest, separator)
                                                : find_text(c, rest, separator);
    if (at == kNowhere) break;
    const TextView before = rest.substr(0, at);
    const TextView after = rest.substr(at + separator.size());
    c.push(parts, part_of_object(call, from_end ? after : before));
    rest = from_end ? before : after;
  }
  if (!at_spaces || !rest.empty()) c.push(parts, part_of_object(call, rest));
  if (from_end) std::ranges::reverse(parts);
  return c.sequence(Kind::kList, std::move(parts));
}

Value partition_method(const Call& call) {
  const TextView text = call.text(0);
  const TextView separator = call.text(1);
  if (separator.empty()) return call.c.fail("it splits at an empty text");
  const bool from_end = call.name == "rpartition";
  const size_t found = from_end ? find_last_text(call.c, text, separator) : find_text(call.c, text, separator);
  const size_t start = found != kNowhere ? found : from_end ? 0 : text.size();
  const size_t size = found != kNowhere ? separator.size() : 0;
  Values parts;
  for (const TextView part : {text.substr(0, start), text.substr(start, size), text.substr(start + size)})
    call.c.push(parts, part_of_object(call, part));
  return call.c.sequence(Kind::kTuple, std::move(parts));
}

// Returns the part of the string between the arguments `start` and `end`, or nothing if `start` is after `end`.
std::optional<TextView> searched_part(const Call& call) {
  const TextView text = call.text(0);
  const auto place = [&](size_t parameter, int64_t usual) {
    const int64_t given = call.has_some(parameter) ? call.integer(parameter, 0) : usual;
    return given < 0 ? std::max<int64_t>(given + std::ssize(text), 0) : given;
  };
  const int64_t start = place(2, 0);
  const int64_t end = std::min<int64_t>(place(3, INT64_MAX), std::ssize(text));
  return start <= end ? std::optional(text.substr(start, end - start)) : std::nullopt;
}

bool has_end(Context& c, TextView text, TextView end, bool is_start) {
  return end.size() <= text.size() && c.scan(end.size()) &&
         is_same_text(text.substr(is_start ? 0 : text.size() - end.size(), end.size()), end);
}

Value affix_method(const Call& call) {
  const std::optional<TextView> text = searched_part(call);
  for (const Value& affix : call[1].is(Kind::kTuple) ? call[1].items() : std::span(&call[1], 1)) {
    if (!affix.is(Kind::kText) || !call.c.spend()) return call.c.refuse("search a text for", affix);
    if (text && has_end(call.c, *text, affix.text(), call.name == "startswith")) return Value::of_bool(true);
  }
  return Value::of_bool(false);
}

Value remove_method(const Call& call) {
  const bool is_start = call.name == "removeprefix";
  const size_t size = has_end(call.c, call.text(0), call.text(1), is_start) ? call.text(1).size() : 0;
  return part_of_object(call, call.text(0).substr(is_start ? size : 0, call.text(0).size() - size));
}

Value find_method(const Call& call) {
  const std::optional<TextView> text = searched_part(call);
  const TextView part = call.text(1);
  size_t at = !text                        ? kNowhere
              : call.name.starts_with('r') ? find_last_text(call.c, *text, part)
                                           : find_text(call.c, *text, part);
  if (call.name == "count") {
    int64_t count = 0;
    for (; at != kNowhere; ++count) at = find_text(call.c, *text, part, at + std::max<size_t>(part.size(), 1));
    return Value::of_integer(count);
  }
  if (at != kNowhere) return Value::of_integer(text->data() + at - call.text(0).data());
  return call.name.ends_with("find") ? Value::of_integer(-1) : call.c.fail("a text lacks the part that it seeks");
}

Value replace_method(const Call& call) {
  call.text(2);
  const Value fresh = call[0].is_markup ? escaped(call.c, call[2]) : call[2];
  return like_object(call, replaced(call.c, call.text(0), call.text(1), fresh.text(), call.integer(3, -1)));
}

Value join_method(const Call& call) {
  const Value parts = items_of(call.c, call[1]);
  Text text;
  for (const Value& part : parts.items()) {
    if (!part.is(Kind::kText) && !call[0].is_markup) return call.c.refuse("join", part);
    if (&part != parts.items().data()) call.c.append(text, call.text(0));
    call.c.append(text, (call[0].is_markup ? escaped(call.c, part) : part).text());
  }
  return like_object(call, call.c.make(Kind::kText, std::move(text), {}));
}

Value case_method(const Call& call) {
  const Case wanted = call.name == "lower"   ? Case::kLower
                      : call.name == "upper" ? Case::kUpper
                      : call.name == "title" ? Case::kTitle
                                             : Case::kCapitalized;
  return like_object(call, in_case(call.c, call[0], wanted));
}

Value class_method(const Call& call) {
  const Characters& known = call.c.characters();
  const bool asks_case = call.name == "islower" || call.name == "isupper";
  bool has_any = false;
  for (const char32_t character : call.text(0)) {
    if (!call.c.spend(2)) break;
    if (asks_case && !is_in_set(known.cased, character)) continue;
    has_any = call.name == "isspace"   ? is_space(character)
              : call.name == "isdigit" ? is_in_set(known.digits, character)
              : asks_case              ? is_in_set(call.name == "islower" ? known.lower : known.upper, character)
                                       : is_in_set(known.letters, character) ||
                                             (call.name == "isalnum" && is_in_set(known.numerals, character));
    if (!has_any) break;
  }
  return Value::of_bool(has_any);
}

Value format_method(const Call& call) {
  if (call[0].is_markup) return call.c.fail("Dragonet does not format with markup");
  return format_braces(call.c, call.text(0), std::span(call.arguments.given).subspan(1), call.arguments.named);
}

}  // namespace

TextView stripped(Context& c, TextView text, const Value& characters, bool from_start, bool from_end) {
  const auto goes = [&](const char32_t& character) {
    if (!characters.is(Kind::kText)) return c.spend() && is_space(character);
    return find_text(c, characters.text(), {&character, 1}) != kNowhere;
  };
  while (from_start && !text.empty() && goes(text.front())) text.remove_prefix(1);
  while (from_end && !text.empty() && goes(text.back())) text.remove_suffix(1);
  return text;
}

Value replaced(Context& c, TextView text, TextView old, TextView fresh, int64_t count) {
  Text result;
  size_t done = 0;
  for (size_t at = 0, start = 0; count != 0 && (at = find_text(c, text, old, start)) != kNowhere;) {
    c.append(result, text.substr(done, at - done));
    c.append(result, fresh);
    done = at + old.size();
    start = done + (old.empty() ? 1 : 0);
    if (count > 0) --count;
  }
  c.append(result, text.substr(done));
  return c.make(Kind::kText, std::move(result), {});
}

Value lines_of(Context& c, TextView text, bool keeps_ends) {
  constexpr TextView kLineEnds = U"\n\r\v\f\x1c\x1d\x1e\x85\x2028\x2029";
  Values lines;
  while (!text.empty() && c.ok()) {
    size_t end = 0;
    while (end < text.size() && kLineEnds.find(bare(text[end])) == kNowhere) ++end;
    c.scan(end);
    const size_t next = std::min(text.size(), end + (is_same_text(text.substr(end, 2), U"\r\n") ? 2 : 1));
    c.push(lines, c.text(text.substr(0, keeps_ends ? next : end)));
    text.remove_prefix(next);
  }
  return c.sequence(Kind::kList, std::move(lines));
}

Builtins text_methods() {
  static constexpr Builtin kAll[] = {
      {"strip|lstrip|rstrip chars", strip_method},
      {"split|rsplit sep maxsplit", split_method},
      {"startswith|endswith !affix start end", affix_method},
      {"replace !old !new count", replace_method},
      {"find|rfind|index|rindex|count !part start end", find_method},
      {"lower|upper|title|capitalize", case_method},
      {"join !items", join_method},
      {"format *", format_method},
      {"splitlines keepends", [](const Call& call) { return lines_of(call.c, call.text(0), call[1].is_true()); }},
      {"partition|rpartition !sep", partition_method},
      {"removeprefix|removesuffix !affix", remove_method},
      {"isspace|isdigit|isalpha|isalnum|islower|isupper", class_method}};
  return kAll;
}

}  // namespace dragonet::llm::jinja
