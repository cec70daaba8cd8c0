// The filters of a sequence or a dict.
#include <algorithm>

#include "base/json.h"
#include "text/chat/access.h"
#include "text/chat/builtins.h"
#include "text/chat/characters.h"
#include "text/chat/operators.h"
#include "text/chat/printing.h"

namespace dragonet::llm::jinja {
namespace {

// Follows a path such as "function.name" or "parts.0". With no path, it returns the item. `usual` is the default that
// replaces any undefined value along the path.
Value at_path(Context& c, Value item, const Value& path, const Value* usual = nullptr) {
  if (path.kind <= Kind::kNone) return item;
  for (size_t start = 0; start <= path.text().size() && c.ok();) {
    const size_t end = std::min(find_text(c, path.text(), U".", start), path.text().size());
    Value key = path.is(Kind::kText) ? c.text(path.text().substr(start, end - start)) : path;
    if (!key.text().empty() && bare(key.text()[0]) - '0' < 10) {
      if (const Result<Tree> place = parse_json(to_string(key)); place.ok()) key = c.from_tree(*place, 0);
    }
    item = item_of(c, item, key);
    if (usual != nullptr && item.is(Kind::kUndefined)) item = *usual;
    start = end + 1;
  }
  return item;
}

// Returns the key by which each item is compared.
Value keys_of(Context& c, const Value& all, const Value& path, bool heeds_case) {
  Values keys;
  for (const Value& item : all.items()) {
    const Value key = at_path(c, item, path);
    c.push(keys, key.is(Kind::kText) && !heeds_case ? in_case(c, key, Case::kLower) : key);
  }
  return c.sequence(Kind::kList, std::move(keys));
}

Value sorted_by(Context& c, const Value& all, const Value& keys, bool descends) {
  Values items;
  for (const uint32_t place : sorted_indices(c, keys.items(), descends)) c.push(items, all.items()[place]);
  return c.sequence(Kind::kList, std::move(items));
}

Value copied_as(Context& c, Kind kind, const Value& all) {
  Values items;
  for (const Value& item : all.items()) c.push(items, item);
  return c.sequence(kind, std::move(items));
}

Value pairs_filter(const Call& call) {
  if (!call[0].is(Kind::kDict) && (call.name != "items" || !call[0].is(Kind::kUndefined)))
    return call.c.refuse("take the items of", call[0]);
  const std::span<const Value> all = call[0].items();
  Values pairs;
  for (size_t i = 0; i + 1 < all.size(); i += 2) call.c.push(pairs, call.c.pair(all[i], all[i + 1]));
  return call.c.sequence(Kind::kGenerator, std::move(pairs));
}

Value sort_dict_filter(const Call& call) {
  if (call.has(2) && !call[2].text_equals("key") && !call[2].text_equals("value"))
    return call.c.fail("'dictsort' sorts by 'key' or 'value'");
  const Value pairs = pairs_filter(call);
  const Value side = Value::of_integer(call[2].text_equals("value") ? 1 : 0);
  return sorted_by(call.c, pairs, keys_of(call.c, pairs, side, call[1].is_true()), call[3].is_true());
}

// Jinja compares lists of attributes, so keys that are equal need not be orderable.
Value sort_filter(const Call& call) {
  Context& c = call.c;
  const Value all = items_of(c, call[0]);
  const Value paths = call[3].is(Kind::kText)
                          ? call_builtin(c, text_methods(), "method", c.text(U"split"), {{call[3], c.text(U",")}})
                          : c.sequence(Kind::kList, {call[3]});
  Values keys;
  for (size_t i = 0; i < all.items().size() && c.ok(); ++i) {
    Values parts;
    for (const Value& path : paths.items()) c.push(parts, at_path(c, all.items()[i], path));
    c.push(keys, keys_of(c, c.sequence(Kind::kList, std::move(parts)), {}, call[2].is_true()));
  }
  return sorted_by(c, all, c.sequence(Kind::kList, std::move(keys)), call[1].is_true());
}

Value unique_filter(const Call& call) {
  const Value all = items_of(call.c, call[0]);
  const Value keys = keys_of(call.c, all, call[2], call[1].is_true());
  Values seen;
  Values items;
  for (size_t i = 0; i < keys.items().size() && call.c.ok(); ++i) {
    put_in_dict(call.c, seen, keys.items()[i], {});
    if (seen.size() > 2 * items.size()) call.c.push(items, all.items()[i]);
  }
  return call.c.sequence(Kind::kGenerator, std::move(items));
}

Value extreme_filter(const Call& call) {
  const Value all = items_of(call.c, call[0]);
  const Value keys = keys_of(call.c, all, call[2], call[1].is_true());
  size_t best = 0;
  for (size_t i = 1; i < keys.items().size(); ++i) {
    if (compare(call.c, keys.items()[i], call.name == "min" ? "<" : ">", keys.items()[best])) best = i;
  }
  return keys.items().empty() ? Value() : all.items()[best];
}

Value sum_filter(const Call& call) {
  const Value all = items_of(call.c, call[0]);
  Value sum = call.has(2) ? call[2] : Value::of_integer(0);
  for (size_t i = 0; i < all.items().size() && call.c.spend(); ++i)
    sum = calculate(call.c, sum, "+", at_path(call.c, all.items()[i], call[1]));
  return sum;
}

Value join_filter(const Call& call) {
  const Value all = items_of(call.c, call[0]);
  Text text;
  for (size_t i = 0; i < all.items().size() && call.c.spend(); ++i) {
    if (i > 0) write(call.c, call[1], text);
    write(call.c, at_path(call.c, all.items()[i], call[2]), text);
  }
  return call.c.make(Kind::kText, std::move(text), {});
}

Value end_filter(const Call& call) {
  const bool is_first = call.name == "first";
  if (call[0].is(Kind::kGenerator)) {
    if (!is_first) return call.c.refuse("take the last of", call[0]);
    return call[0].items().empty() ? Value() : call[0].body->items[call[0].body->taken++];
  }
  const Value all = call[0].is(Kind::kText) && !is_first ? call[0] : items_of(call.c, call[0]);
  if (all.is(Kind::kText)) return item_of(call.c, all, Value::of_integer(-1));
  return all.items().empty() ? Value() : is_first ? all.items().front() : all.items().back();
}

Value reverse_filter(const Call& call) {
  const Value none(Kind::kNone);
  const Value all = call[0].is(Kind::kText) ? call[0] : copied_as(call.c, Kind::kList, items_of(call.c, call[0]));
  Value reversed = slice_of(call.c, all, none, none, Value::of_integer(-1));
  if (reversed.is(Kind::kList) && !call[0].is(Kind::kGenerator)) reversed.kind = Kind::kGenerator;
  return reversed;
}

// Returns the arguments for a filter or a test of `item`: the item, and then the call's arguments from `first` on.
Arguments passed_on(const Call& call, const Value& item, size_t first) {
  Arguments arguments{{item}, call.arguments.named};
  for (size_t i = first; i < call.arguments.given.size(); ++i) call.c.push(arguments.given, call.arguments.given[i]);
  return arguments;
}

Value map_filter(const Call& call) {
  Context& c = call.c;
  const Value all = call[0].is_true() ? items_of(c, call[0]) : Value();
  const Value* path = find_in_dict(c, call.arguments.named, c.text(U"attribute"));
  const Value* usual = find_in_dict(c, call.arguments.named, c.text(U"default"));
  const bool has_filter = call.arguments.given.size() > 1;
  if (!has_filter && path == nullptr) return c.fail("'map' needs a filter or an attribute");
  // Each `map` that applies another `map` takes a stack frame, so such chains are limited.
  if (has_filter && call.arguments.given[1].text_equals("map") && call.arguments.given.size() > Call::kMostParameters)
    return c.fail("'map' has too many arguments");
  Values items;
  for (size_t i = 0; i < all.items().size() && c.ok(); ++i) {
    c.push(items, has_filter ? apply_filter(c, call.arguments.given[1], passed_on(call, all.items()[i], 2))
                             : at_path(c, all.items()[i], *path,
                                       usual != nullptr && !usual->is(Kind::kNone) ? usual : nullptr));
  }
  return c.sequence(Kind::kGenerator, std::move(items));
}

Value select_filter(const Call& call) {
  Context& c = call.c;
  const Value all = call[0].is_true() ? items_of(c, call[0]) : Value();
  const size_t test = call.name.ends_with("attr") ? 2 : 1;
  Values items;
  for (size_t i = 0; i < all.items().size() && c.spend(); ++i) {
    Value verdict = at_path(c, all.items()[i], call[1]);
    if (test < call.arguments.given.size())
      verdict = call_builtin(c, tests(), "test", call.arguments.given[test], passed_on(call, verdict, test + 1));
    if (verdict.is_true() == call.name.starts_with("select")) c.push(items, all.items()[i]);
  }
  return c.sequence(Kind::kGenerator, std::move(items));
}

}  // namespace

Builtins list_filters() {
  static constexpr Builtin kAll[] = {
      {"list", [](const Call& call) { return copied_as(call.c, Kind::kList, items_of(call.c, call[0])); }},
      {"items", pairs_filter},
      {"join d attribute", join_filter},
      {"selectattr|rejectattr !attribute *", select_filter},
      {"select|reject *", select_filter},
      {"map *", map_filter},
      {"first|last", end_filter},
      {"reverse", reverse_filter},
      {"dictsort case_sensitive by reverse", sort_dict_filter},
      {"sort reverse case_sensitive attribute", sort_filter},
      {"unique case_sensitive attribute", unique_filter},
      {"min|max case_sensitive attribute", extreme_filter},
      {"sum attribute start", sum_filter}};
  return kAll;
}

}  // namespace dragonet::llm::jinja
