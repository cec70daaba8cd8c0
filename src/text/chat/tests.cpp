// The tests that a template may apply with `is`.
#include "text/chat/builtins.h"
#include "text/chat/operators.h"
#include "text/chat/printing.h"

namespace dragonet::llm::jinja {
namespace {

// Jinja's undefined value counts as a sequence, and as callable.
template <Kind First, Kind Last = First, bool OrUndefined = false>
Value kind_test(const Call& call) {
  return Value::of_bool(call[0].is_within(First, Last) || (OrUndefined && call[0].is(Kind::kUndefined)));
}

Value flag_test(const Call& call) {
  return Value::of_bool(call[0].is(Kind::kBool) && call[0].is_true() == (call.name == "true"));
}

Value comparison_test(const Call& call) {
  static constexpr char kSigns[][2][12] = {{"eq", "=="}, {"equalto", "=="},    {"ne", "!="},
                                           {"lt", "<"},  {"lessthan", "<"},    {"le", "<="},
                                           {"gt", ">"},  {"greaterthan", ">"}, {"ge", ">="}};
  std::string_view sign = call.name;
  for (const auto& [word, own] : kSigns) {
    if (call.name == word) sign = own;
  }
  return Value::of_bool(compare(call.c, call[0], sign, call[1]));
}

Value remainder_test(const Call& call) {
  const Value rest = calculate(call.c, call[0], "%", call.has(1) ? call[1] : Value::of_integer(2));
  return Value::of_bool(are_equal(call.c, rest, Value::of_integer(call.name == "odd" ? 1 : 0)));
}

Value identity_test(const Call& call) {
  return Value::of_bool(call[0].kind == call[1].kind && !call[0].is(Kind::kUndefined) &&
                        call[0].integer == call[1].integer && call[0].body == call[1].body);
}

Value case_test(const Call& call) {
  return call_builtin(call.c, text_methods(), "method", call.c.from_utf8(cat("is", call.name)),
                      {{text_of(call.c, call[0])}});
}

}  // namespace

Builtins tests() {
  static constexpr Builtin kAll[] = {
      {"defined", kind_test<Kind::kNone, Kind::kFunction>},
      {"string", kind_test<Kind::kText>},
      {"none", kind_test<Kind::kNone>},
      {"mapping", kind_test<Kind::kDict>},
      {"iterable", kind_test<Kind::kText, Kind::kGenerator, true>},
      {"sequence", kind_test<Kind::kText, Kind::kDict, true>},
      {"undefined", kind_test<Kind::kUndefined>},
      {"boolean", kind_test<Kind::kBool>},
      {"integer", kind_test<Kind::kInteger>},
      {"float", kind_test<Kind::kReal>},
      {"number", kind_test<Kind::kBool, Kind::kReal>},
      {"callable", kind_test<Kind::kLoop, Kind::kFunction, true>},
      {"true|false", flag_test},
      {"equalto|eq|ne|lt|lessthan|le|gt|greaterthan|ge|in|==|!=|<|<=|>|>= !other", comparison_test},
      {"odd|even", remainder_test},
      {"divisibleby !num", remainder_test},
      {"sameas !other", identity_test},
      {"lower|upper", case_test}};
  return kAll;
}

}  // namespace dragonet::llm::jinja
