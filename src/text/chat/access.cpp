#include "text/chat/access.h"

#include <algorithm>

#include "text/chat/builtins.h"
#include "text/chat/operators.h"

namespace dragonet::llm::jinja {
namespace {

bool can_be_key(Context& c, const Value& value) {
  if (!value.is(Kind::kTuple)) return !value.is(Kind::kList) && !value.is(Kind::kDict);
  return std::ranges::all_of(value.items(), [&](const Value& item) { return c.spend() && can_be_key(c, item); });
}

const Value* find_entry(Context& c, std::span<const Value> items, const Value& key) {
  if (!can_be_key(c, key)) c.refuse("use as a key", key);
  for (size_t i = 0; i + 1 < items.size() && c.ok(); i += 2) {
    if (are_equal(c, items[i], key)) return &items[i + 1];
  }
  return nullptr;
}

// The sandbox hides these methods, and so `dict.update` is undefined even if there is such a key.
bool would_change_a_dict(const Value& name) {
  return name.text_equals("update") || name.text_equals("pop") || name.text_equals("popitem") ||
         name.text_equals("clear") || name.text_equals("setdefault");
}

Value method_of(Context& c, const Value& object, const Value& name) {
  if (find_builtin(methods_of(object.kind), name) == nullptr) return missing(name);
  return c.make(Kind::kFunction, Text(name.text()), {object});
}

int64_t size_of_sequence(const Value& object) { return std::ssize(object.text()) + std::ssize(object.items()); }

}  // namespace

const Value* find_in_dict(Context& c, const Value& dict, const Value& key) { return find_entry(c, dict.items(), key); }

void put_in_dict(Context& c, Values& items, const Value& key, const Value& value) {
  if (const Value* found = find_entry(c, items, key)) {
    items[found - items.data()] = value;
    return;
  }
  c.push(items, key);
  c.push(items, value);
}

Value missing(const Value& name) {
  Value value;
  if (name.is(Kind::kText)) value.body = name.body;
  return value;
}

Value attribute_of(Context& c, const Value& object, const Value& name) {
  if (object.is(Kind::kDict) && would_change_a_dict(name)) return missing(name);
  const Value method = method_of(c, object, name);
  return method.is(Kind::kFunction) ? method : item_of(c, object, name);
}

Value item_of(Context& c, const Value& object, const Value& key) {
  if (object.is(Kind::kUndefined)) return c.refuse("take a part of", object);
  if ((object.is(Kind::kDict) || object.is(Kind::kNamespace)) && can_be_key(c, key)) {
    if (const Value* found = find_in_dict(c, object.is(Kind::kDict) ? object : c.members(object), key)) return *found;
  }
  if (key.is(Kind::kText)) return method_of(c, object, key);
  if (!key.is_whole() || !object.is_within(Kind::kText, Kind::kRange)) return {};
  const int64_t size = size_of_sequence(object);
  const int64_t at = key.integer + (key.integer < 0 ? size : 0);
  if (at < 0 || at >= size) return {};
  if (!object.is(Kind::kText)) return object.items()[at];
  Value character = c.text(object.text().substr(at, 1));
  character.is_markup = object.is_markup;
  return character;
}

Value slice_of(Context& c, const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!object.is_within(Kind::kText, Kind::kRange)) return c.refuse("slice", object);
  for (const Value* bound : {&start, &stop, &step}) {
    if (!bound->is_whole() && !bound->is(Kind::kNone)) return c.refuse("slice by", *bound);
  }
  const int64_t size = size_of_sequence(object);
  const int64_t stride = step.is_whole() ? std::clamp(step.integer, -size - 1, size + 1) : 1;
  if (stride == 0) return c.fail("a slice's step is 0");
  const int64_t least = stride > 0 ? 0 : -1;
  const auto place = [&](const Value& bound, bool is_low) {
    if (!bound.is_whole()) return is_low ? least : least + size;
    return std::clamp(bound.integer + (bound.integer < 0 ? size : 0), least, least + size);
  };
  const int64_t end = place(stop, stride < 0);
  Text text;
  Values items;
  for (int64_t at = place(start, stride > 0); stride > 0 ? at < end : at > end; at += stride) {
    if (object.is(Kind::kText)) {
      text += object.text()[at];
    } else {
      c.push(items, object.items()[at]);
    }
  }
  c.scan(text.size());
  Value part = c.make(object.kind, std::move(text), std::move(items));
  part.is_markup = object.is_markup;
  return part;
}

Value items_of(Context& c, const Value& object) {
  if (object.is_within(Kind::kList, Kind::kRange) || object.is(Kind::kView)) return object;
  if (object.is(Kind::kUndefined)) return {};
  if (!object.is_within(Kind::kText, Kind::kGenerator)) return c.refuse("loop over", object);
  Values items;
  for (size_t i = 0; i < object.text().size() && c.ok(); ++i) c.push(items, c.text(object.text().substr(i, 1)));
  for (size_t i = 0; i < object.items().size() && c.ok(); i += object.is(Kind::kDict) ? 2 : 1)
    c.push(items, object.items()[i]);
  if (object.is(Kind::kGenerator)) object.body->taken = object.body->items.size();
  return c.sequence(Kind::kList, std::move(items));
}

Value length_of(Context& c, const Value& object) {
  if (object.is(Kind::kUndefined)) return Value::of_integer(0);
  if (!object.is_within(Kind::kText, Kind::kView)) return c.refuse("take the length of", object);
  return Value::of_integer(size_of_sequence(object) / (object.is(Kind::kDict) ? 2 : 1));
}

}  // namespace dragonet::llm::jinja
