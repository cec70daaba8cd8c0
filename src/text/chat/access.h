// Reading the parts of a value.
#pragma once

#include "text/chat/value.h"

namespace dragonet::llm::jinja {

// Null if it has no such key.
const Value* find_in_dict(Context& c, const Value& dict, const Value& key);
// Adds to the items of a dict in the making, or replaces the key's value.
void put_in_dict(Context& c, Values& items, const Value& key, const Value& value);

// An undefined value that knows its name.
Value missing(const Value& name);
// `object.name`, which is a method if it can be, and else an item.
Value attribute_of(Context& c, const Value& object, const Value& name);
// `object[key]`, which is an item if it can be, and else a method.
Value item_of(Context& c, const Value& object, const Value& key);
Value slice_of(Context& c, const Value& object, const Value& start, const Value& stop, const Value& step);
// A value whose `items` are those that a loop over `object` gives. It uses a generator up.
Value items_of(Context& c, const Value& object);
Value length_of(Context& c, const Value& object);

}  // namespace dragonet::llm::jinja
