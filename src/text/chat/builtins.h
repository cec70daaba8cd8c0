// The filters, tests, methods and functions that a template may use.
#pragma once

#include <array>

#include "text/chat/value.h"

namespace dragonet::llm::jinja {

struct Arguments {
  Values given;  // The value that is filtered or tested, or a method's object, is the first.
  Value named;   // A dict, or undefined if there are none.
};

// One call of a builtin, whose arguments have been matched to its parameters.
class Call {
 public:
  static constexpr size_t kMostParameters = 6;

  Call(Context& context, const Arguments& all, std::string_view signature);

  // Returns the argument at `place`, which is undefined if it was left out.
  const Value& operator[](size_t place) const { return slots_[place] != nullptr ? *slots_[place] : left_out_; }
  bool has(size_t place) const { return slots_[place] != nullptr; }
  // Whether the argument was given, and is not none.
  bool has_some(size_t place) const { return has(place) && !slots_[place]->is(Kind::kNone); }
  // These fail if the argument is of another kind.
  TextView text(size_t place) const;
  int64_t integer(size_t place, int64_t usual) const;

  Context& c;
  const Arguments& arguments;
  std::string_view name;

 private:
  std::array<const Value*, kMostParameters> slots_{};
  Value left_out_;
};

struct Builtin {
  // The builtin's names, separated by |, and then each parameter after the first, separated by spaces. A required
  // parameter starts with !. A final * accepts any further arguments.
  const char* signature;
  Value (*run)(const Call& call);
};
using Builtins = std::span<const Builtin>;

Builtins text_filters();
Builtins list_filters();
Builtins tests();
Builtins functions();
Builtins text_methods();
Builtins methods_of(Kind kind);

std::vector<std::string> names_in(Builtins table);
// Returns null if the table has no builtin of that name.
const Builtin* find_builtin(Builtins table, const Value& name);
// `what` names the table's kind of entry, such as "filter", for an error message.
Value call_builtin(Context& c, Builtins table, const char* what, const Value& name, const Arguments& arguments);
Value apply_filter(Context& c, const Value& name, const Arguments& arguments);

}  // namespace dragonet::llm::jinja
