// Reads the attributes, items and slices of a value.
#pragma once

#include "text/chat/value.h"

namespace dragonet::llm::jinja {

// Returns null if the dict has no such key.
const Value* find_in_dict(Context& c, const Value& dict, const Value& key);
// Adds a key to the items of a dict that is being built, or replaces the key's value.
void put_in_dict(Context& c, Values& items, const Value& key, const Value& value);

// Returns an undefined value that remembers its name, for error messages.
Value missing(const Value& name);
// Evaluates `object.name`: a method if there is one, and otherwise an item.
Value attribute_of(Context& c, const Value& object, const Value& name);
// Evaluates `object[key]`: an item if there is one, and otherwise a method.
Value item_of(Context& c, const Value& object, const Value& key);
Value slice_of(Context& c, const Value& object, const Value& start, const Value& stop, const Value& step);
// Returns a value whose `items` are what a loop over `object` yields. This exhausts a generator.
Value items_of(Context& c, const Value& object);
Value length_of(Context& c, const Value& object);

}  // namespace dragonet::llm::jinja
