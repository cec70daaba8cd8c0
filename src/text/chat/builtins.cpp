#include "text/chat/builtins.h"

#include <algorithm>

#include "text/chat/access.h"
#include "text/chat/operators.h"
#include "text/chat/printing.h"

namespace dragonet::llm::jinja {
namespace {

// Removes and returns what comes before the separator.
std::string_view take_word(std::string_view& words, char separator) {
  const std::string_view word = words.substr(0, words.find(separator));
  words.remove_prefix(std::min(words.size(), word.size() + 1));
  return word;
}

// Returns the signature's name that equals `name`, or an empty string.
std::string_view matching_name(std::string_view signature, const Value& name) {
  for (std::string_view names = take_word(signature, ' '); !names.empty();) {
    if (const std::string_view own = take_word(names, '|'); name.text_equals(own)) return own;
  }
  return {};
}

// A function has no object, so its first argument is undefined.
Value make_range(const Call& call) {
  // Jinja's sandbox has this limit.
  constexpr int64_t kMostItems = 100'000;
  const int64_t stop = call.integer(call.has(2) ? 2 : 1, 0);
  const int64_t step = call.integer(3, 1);
  if (step == 0) return call.c.fail("a range's step is 0");
  Values items;
  for (int64_t at = call.has(2) ? call.integer(1, 0) : 0; (step > 0 ? at < stop : at > stop) && call.c.ok();) {
    if (std::ssize(items) == kMostItems) return call.c.fail("a range has over ", kMostItems, " items");
    call.c.push(items, Value::of_integer(at));
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return call.c.sequence(Kind::kRange, std::move(items));
}

Value make_dict(const Call& call) {
  Context& c = call.c;
  if (call.arguments.given.size() > 2) return c.fail("'", call.name, "' has too many arguments");
  const Value first = call.arguments.given.size() == 2 ? call.arguments.given[1] : Value();
  Values items;
  const Value pairs = first.is(Kind::kDict) ? Value() : items_of(c, first);
  for (const Value& pair : pairs.items()) {
    const Value parts = items_of(c, pair);
    if (parts.items().size() != 2) return c.fail("a dict is made of pairs");
    put_in_dict(c, items, parts.items()[0], parts.items()[1]);
  }
  for (const Value* dict : {&first, &call.arguments.named}) {
    for (size_t i = 0; dict->is(Kind::kDict) && i + 1 < dict->items().size(); i += 2)
      put_in_dict(c, items, dict->items()[i], dict->items()[i + 1]);
  }
  Value dict = c.sequence(Kind::kDict, std::move(items));
  return call.name == "dict" ? dict : c.new_namespace(std::move(dict));
}

Value format_now(const Call& call) {
  const bool is_quoted = std::ranges::any_of(call.text(1), [](char32_t own) { return (own & kQuoted) != 0; });
  std::array<char, 1024> buffer{};
  if (!call.c.spend(buffer.size() + call.text(1).size())) return {};
  const std::tm now = call.c.now();
  const size_t size = std::strftime(buffer.data(), buffer.size(), to_string(call[1]).c_str(), &now);
  if (size == 0 && !call.text(1).empty()) return call.c.fail("a date has over ", buffer.size(), " bytes");
  return call.c.from_utf8({buffer.data(), size}, is_quoted ? kQuoted : 0);
}

Value view_of_dict(const Call& call) {
  const std::span<const Value> all = call[0].items();
  Values items;
  for (size_t i = 0; i + 1 < all.size(); i += 2)
    call.c.push(items, call.name == "items" ? call.c.pair(all[i], all[i + 1]) : all[call.name == "keys" ? i : i + 1]);
  return call.c.sequence(Kind::kView, std::move(items));
}

Value get_from_dict(const Call& call) {
  const Value* found = find_in_dict(call.c, call[0], call[1]);
  return found != nullptr ? *found : call.has(2) ? call[2] : Value(Kind::kNone);
}

Value search_list(const Call& call) {
  int64_t count = 0;
  for (const Value& item : call[0].items()) {
    if (!are_equal(call.c, item, call[1])) continue;
    if (call.name == "index") return Value::of_integer(&item - call[0].items().data());
    ++count;
  }
  return call.name == "index" ? call.c.fail("a list lacks the item that it seeks") : Value::of_integer(count);
}

Value itself(const Call& call) { return call[0]; }

}  // namespace

Call::Call(Context& context, const Arguments& all, std::string_view signature) : c(context), arguments(all) {
  const std::string_view names = take_word(signature, ' ');
  const std::span<const Value> named = all.named.items();
  size_t unused = all.given.size() + named.size() / 2;
  for (size_t place = 0; place == 0 || !signature.empty(); ++place) {
    std::string_view parameter = place == 0 ? "!" : take_word(signature, ' ');
    if (parameter == "*") return;
    const bool is_needed = parameter.starts_with('!');
    parameter.remove_prefix(is_needed ? 1 : 0);
    if (place < all.given.size()) slots_[place] = &all.given[place];
    for (size_t i = 0; i + 1 < named.size() && !has(place); i += 2) {
      if (named[i].text_equals(parameter)) slots_[place] = &named[i + 1];
    }
    if (has(place)) --unused;
    if (is_needed && !has(place)) c.fail("'", names, "' lacks its argument '", parameter, "'");
  }
  if (unused > 0) c.fail("'", names, "' has an argument that it does not take");
}

TextView Call::text(size_t place) const {
  if ((*this)[place].is(Kind::kText)) return (*this)[place].text();
  c.refuse(cat("give '", name, "'"), (*this)[place]);
  return {};
}

int64_t Call::integer(size_t place, int64_t usual) const {
  if (has(place) && !(*this)[place].is_whole()) c.refuse(cat("give '", name, "'"), (*this)[place]);
  return (*this)[place].is_whole() ? (*this)[place].integer : usual;
}

Builtins functions() {
  static constexpr Builtin kAll[] = {
      {"range !start stop step", make_range},
      {"dict|namespace *", make_dict},
      {"strftime_now !format", format_now},
      {"raise_exception !message", [](const Call& call) { return call.c.fail(text_of(call.c, call[1])); }}};
  return kAll;
}

Builtins methods_of(Kind kind) {
  static constexpr Builtin kOfDict[] = {
      {"items|keys|values", view_of_dict}, {"get !key default", get_from_dict}, {"copy", itself}};
  static constexpr Builtin kOfList[] = {{"index|count !value", search_list}, {"copy", itself}};
  if (kind == Kind::kText) return text_methods();
  if (kind == Kind::kDict) return kOfDict;
  return Builtins(kOfList).first(kind == Kind::kList ? 2 : kind == Kind::kTuple ? 1 : 0);
}

std::vector<std::string> names_in(Builtins table) {
  std::vector<std::string> all;
  for (const Builtin& builtin : table) {
    std::string_view signature = builtin.signature;
    for (std::string_view names = take_word(signature, ' '); !names.empty();) all.emplace_back(take_word(names, '|'));
  }
  return all;
}

const Builtin* find_builtin(Builtins table, const Value& name) {
  if (!name.is(Kind::kText) && !name.is(Kind::kFunction)) return nullptr;
  const auto found =
      std::ranges::find_if(table, [&](const Builtin& own) { return !matching_name(own.signature, name).empty(); });
  return found != table.end() ? &*found : nullptr;
}

Value call_builtin(Context& c, Builtins table, const char* what, const Value& name, const Arguments& arguments) {
  const Builtin* builtin = find_builtin(table, name);
  if (builtin == nullptr) return c.fail("there is no ", what, " '", name, "'");
  Call call(c, arguments, builtin->signature);
  call.name = matching_name(builtin->signature, name);
  // Charges the budget for about the time that the search through the table took.
  return c.spend(table.size() / 2 + 1) ? builtin->run(call) : Value();
}

Value apply_filter(Context& c, const Value& name, const Arguments& arguments) {
  const Builtins table = find_builtin(text_filters(), name) != nullptr ? text_filters() : list_filters();
  return call_builtin(c, table, "filter", name, arguments);
}

}  // namespace dragonet::llm::jinja
