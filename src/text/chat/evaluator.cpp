#include "text/chat/evaluator.h"

#include <algorithm>

#include "text/chat/access.h"
#include "text/chat/builtins.h"
#include "text/chat/operators.h"
#include "text/chat/printing.h"

namespace dragonet::llm::jinja {
namespace {

using Nodes = std::span<const Node>;

// A loop tests each item only when it is needed, as its body may change what the condition reads.
struct Loop {
  const Node& node;
  Value source;
  size_t tested = 0, index = 0;
  std::vector<uint32_t> passed;  // The indices in `source` of the items that met the condition.
};

struct Scope {
  Scope* outer = nullptr;   // The enclosing scope, which is searched for names that this one lacks.
  Scope* caller = nullptr;  // The previous scope on the stack.
  int64_t id = 0;
  Values variables;  // Alternating names and values.
  Loop* loop = nullptr;
};

class Evaluator {
 public:
  explicit Evaluator(Context& context) : c_(context) {}

  Text run(const Node& root, const Value& variables) {
    Entered scope(*this, nullptr);
    scope.variables.assign(variables.items().begin(), variables.items().end());
    write(c_, value_of(root), output_);
    return std::move(output_);
  }

 private:
  // A scope that is the current one while it lives.
  struct Entered : Scope {
    Entered(Evaluator& owner, Scope* around) : Scope{around, owner.scope_, ++owner.scopes_made_}, evaluator(owner) {
      owner.scope_ = this;
    }
    ~Entered() { evaluator.scope_ = caller; }

    Evaluator& evaluator;
  };

  Value value_of(const Node& node) {
    if (!c_.spend()) return {};
    if (depth_ == kMaxTemplateDepth) return c_.fail("it nests more than ", kMaxTemplateDepth, " deep");
    ++depth_;
    const int64_t held_outside = std::exchange(held_, 0);
    Value value = dispatch(node);
    c_.hold(-std::exchange(held_, held_outside));
    --depth_;
    return value;
  }

  // Charges the budget for memory that the current node holds until it has been evaluated. The size is doubled, because
  // a vector's capacity may be twice its size.
  void hold(size_t bytes) {
    if (!c_.has_room(2 * bytes)) return;
    held_ += static_cast<int64_t>(2 * bytes);
    c_.hold(static_cast<int64_t>(2 * bytes));
  }

  void keep(Values& values, Value value) {
    hold(sizeof value);
    c_.push(values, std::move(value));
  }

  Value dispatch(const Node& node) {
    const Nodes operands = node.operands;
    switch (node.form) {
      case Form::kConstant: return node.constant;
      case Form::kName: return look_up(operands[0].constant);
      case Form::kList: return c_.sequence(Kind::kList, values_of(operands));
      case Form::kTuple: return c_.sequence(Kind::kTuple, values_of(operands));
      case Form::kDict: return dict_of(values_of(operands));
      case Form::kAttribute:
      case Form::kItem:
      case Form::kSlice: return part_of(node.form, values_of(operands));
      case Form::kCall:
      case Form::kFilter:
      case Form::kTest: return call(node.form, operands);
      case Form::kBinary:
      case Form::kCompare: return chain(node.form, operands);
      case Form::kAnd:
      case Form::kOr: return first_that_is(node.form == Form::kOr, operands);
      case Form::kNot: return Value::of_bool(!value_of(operands[0]).is_true());
      case Form::kNegative: return negative(value_of(operands[0]));
      case Form::kIf: return branch(operands);
      case Form::kWrite: write_all(operands); break;
      case Form::kCapture: return capture(operands[0]);
      case Form::kWith: run_with(operands); break;
      case Form::kSet: assign(operands[0], value_of(operands[1])); break;
      case Form::kFor: run_loop(node); break;
      case Form::kMacro: return Value::of_macro(node, scope_->id);
      case Form::kBreak:
      case Form::kContinue: jump_ = node.form; break;
      case Form::kUndefined:
      case Form::kKeyword:
      case Form::kSpread: break;
    }
    return {};
  }

  Values values_of(Nodes nodes) {
    Values values;
    values.reserve(std::min<size_t>(nodes.size(), 4));
    for (size_t i = 0; i < nodes.size() && c_.ok(); ++i) keep(values, value_of(nodes[i]));
    return values;
  }

  Value dict_of(const Values& entries) {
    Values items;
    for (size_t i = 0; i + 1 < entries.size(); i += 2) put_in_dict(c_, items, entries[i], entries[i + 1]);
    return c_.sequence(Kind::kDict, std::move(items));
  }

  Value look_up(const Value& name) {
    for (const Scope* scope = scope_; scope != nullptr; scope = scope->outer) {
      const Values& variables = scope->variables;
      if (!c_.scan(variables.size() * (1 + name.text().size() / 32))) return {};
      for (size_t i = 0; i + 1 < variables.size(); i += 2) {
        if (is_same_text(variables[i].text(), name.text())) return variables[i + 1];
      }
    }
    Value function = missing(name);
    if (find_builtin(functions(), name) != nullptr) function.kind = Kind::kFunction;
    return function;
  }

  // Finds the scope of a loop or a macro. A namespace can keep such a value after its scope has ended, which is an
  // error.
  Scope* scope_of(const Value& value) {
    Scope* scope = scope_;
    while (scope != nullptr && scope->id != value.integer) scope = c_.spend() ? scope->caller : nullptr;
    if (scope == nullptr) c_.fail("it uses a ", value.kind, " whose scope has ended");
    return scope;
  }

  Value part_of(Form form, const Values& operands) {
    if (!c_.ok()) return {};
    if (form == Form::kSlice) return slice_of(c_, operands[0], operands[1], operands[2], operands[3]);
    if (operands[0].is(Kind::kLoop)) return loop_attribute(scope_of(operands[0]), operands[1]);
    return (form == Form::kItem ? item_of : attribute_of)(c_, operands[0], operands[1]);
  }

  Value chain(Form form, Nodes operands) {
    Value left = value_of(operands[0]);
    for (size_t i = 1; i + 1 < operands.size() && c_.scan(operands[i].constant.text().size()); i += 2) {
      const std::string sign = to_string(operands[i].constant);
      const Value right = value_of(operands[i + 1]);
      if (form == Form::kCompare && !compare(c_, left, sign, right)) return Value::of_bool(false);
      left = form == Form::kCompare ? right : calculate(c_, left, sign, right);
    }
    return form == Form::kCompare ? Value::of_bool(true) : left;
  }

  Value first_that_is(bool truth, Nodes operands) {
    Value value = value_of(operands[0]);
    for (size_t i = 1; i < operands.size() && value.is_true() != truth && c_.ok(); ++i) value = value_of(operands[i]);
    return value;
  }

  Value negative(const Value& value) {
    return value.is(Kind::kReal) ? Value::of_real(-value.real()) : calculate(c_, Value::of_integer(0), "-", value);
  }

  Value branch(Nodes rest) {
    for (; rest.size() >= 2 && c_.ok(); rest = rest.subspan(2)) {
      if (value_of(rest[0]).is_true()) return value_of(rest[1]);
    }
    return rest.empty() ? Value() : value_of(rest[0]);
  }

  void write_all(Nodes nodes) {
    for (size_t i = 0; i < nodes.size() && !jump_ && c_.ok(); ++i) {
      const Value value = value_of(nodes[i]);
      if (!jump_) write(c_, value, output_);
    }
  }

  // Captured text is first written to the main output, so that nested captures share its size limit.
  Value capture(const Node& body) {
    const Entered scope(*this, scope_);
    const size_t start = output_.size();
    write_all({&body, 1});
    Value text = c_.text(TextView(output_).substr(start));
    output_.resize(start);
    return text;
  }

  void run_with(Nodes operands) {
    const Value value = value_of(operands[1]);
    const Entered scope(*this, scope_);
    assign(operands[0], value);
    write_all(operands.subspan(2));
  }

  void assign(const Node& target, const Value& value) {
    if (jump_ || !c_.spend()) return;
    if (target.form == Form::kName) return put_in_dict(c_, scope_->variables, target.operands[0].constant, value);
    if (target.form == Form::kAttribute) {
      const Value owner = value_of(target.operands[0]);
      if (!owner.is(Kind::kNamespace)) return void(c_.refuse("set an attribute of", owner));
      Values members;
      for (const Value& member : c_.members(owner).items()) c_.push(members, member);
      put_in_dict(c_, members, target.operands[1].constant, value);
      c_.members(owner) = c_.sequence(Kind::kDict, std::move(members));
      return;
    }
    const Value parts = items_of(c_, value);
    if (parts.items().size() != target.operands.size())
      return void(c_.fail("it unpacks ", parts.items().size(), " values into ", target.operands.size(), " names"));
    for (size_t i = 0; i < target.operands.size(); ++i) assign(target.operands[i], parts.items()[i]);
  }

  // Whether the loop in `home` has an item at `index`.
  bool reaches(Scope& home, size_t index) {
    Loop& loop = *home.loop;
    const Node& condition = loop.node.operands[2];
    while (loop.passed.size() <= index && loop.tested < loop.source.items().size() && c_.spend()) {
      const size_t place = loop.tested++;
      const Entered scope(*this, &home);
      if (condition.form != Form::kConstant) assign(loop.node.operands[0], loop.source.items()[place]);
      if (value_of(condition).is_true()) loop.passed.push_back(place);
    }
    return index < loop.passed.size() && c_.ok();
  }

  void run_loop(const Node& node) {
    Loop loop{node, items_of(c_, value_of(node.operands[1]))};
    hold(loop.source.items().size() * sizeof(uint32_t));
    const Value name = c_.text(U"loop");
    Entered home(*this, scope_);
    home.loop = &loop;
    // As in Jinja, an iteration that ends in `break` or `continue` does not keep `else` from running.
    bool has_finished_a_round = false;
    for (; reaches(home, loop.index); ++loop.index) {
      Entered scope(*this, &home);
      put_in_dict(c_, scope.variables, name, Value(Kind::kLoop, home.id));
      assign(node.operands[0], loop.source.items()[loop.passed[loop.index]]);
      write_all({&node.operands[3], 1});
      has_finished_a_round |= !jump_;
      if (std::exchange(jump_, std::nullopt) == Form::kBreak) break;
    }
    if (!has_finished_a_round) write_all({&node.operands[4], 1});
  }

  Value loop_attribute(Scope* home, const Value& name) {
    if (home == nullptr) return {};
    const Loop& loop = *home->loop;
    const auto index = static_cast<int64_t>(loop.index);
    if (name.text_equals("index0") || name.text_equals("index"))
      return Value::of_integer(index + (name.text_equals("index") ? 1 : 0));
    if (name.text_equals("first")) return Value::of_bool(index == 0);
    if (name.text_equals("last")) return Value::of_bool(!reaches(*home, index + 1));
    if (name.text_equals("depth0") || name.text_equals("depth"))
      return Value::of_integer(name.text_equals("depth") ? 1 : 0);
    if (name.text_equals("previtem") || name.text_equals("nextitem")) {
      const int64_t other = index + (name.text_equals("nextitem") ? 1 : -1);
      return other >= 0 && reaches(*home, other) ? loop.source.items()[loop.passed[other]] : missing(name);
    }
    if (!name.text_equals("length") && !name.text_equals("revindex") && !name.text_equals("revindex0"))
      return missing(name);
    reaches(*home, SIZE_MAX);
    const int64_t before = name.text_equals("length") ? 0 : index + (name.text_equals("revindex0") ? 1 : 0);
    return Value::of_integer(std::ssize(loop.passed) - before);
  }

  void add_argument(const Node& node, Values& given, Values& named) {
    const auto add_named = [&](const Value& name, const Value& value) {
      const size_t before = named.size();
      put_in_dict(c_, named, name, value);
      if (named.size() == before || !name.is(Kind::kText)) c_.fail("an argument's name is repeated, or is no text");
    };
    if (node.form == Form::kKeyword) return add_named(node.operands[0].constant, value_of(node.operands[1]));
    if (node.form != Form::kSpread) return keep(given, value_of(node));
    const bool is_named = node.operands[1].constant.is_true();
    const Value all = is_named ? value_of(node.operands[0]) : items_of(c_, value_of(node.operands[0]));
    if (is_named && !all.is(Kind::kDict)) return void(c_.refuse("take arguments by name from", all));
    for (size_t i = 0; i < all.items().size() && c_.ok(); i += is_named ? 2 : 1)
      is_named ? add_named(all.items()[i], all.items()[i + 1]) : keep(given, all.items()[i]);
  }

  Value call(Form form, Nodes operands) {
    const Value callee = value_of(operands[0]);
    Arguments arguments;
    // A method's object comes first, and a function has an undefined one.
    if (callee.is(Kind::kFunction)) c_.push(arguments.given, callee.items().empty() ? Value() : callee.items()[0]);
    Values named;
    for (size_t i = 1; i < operands.size() && c_.ok(); ++i) add_argument(operands[i], arguments.given, named);
    if (!named.empty()) arguments.named = c_.sequence(Kind::kDict, std::move(named));
    if (!c_.ok()) return {};
    if (form == Form::kFilter) return apply_filter(c_, callee, arguments);
    if (form == Form::kTest) return call_builtin(c_, tests(), "test", callee, arguments);
    if (callee.is(Kind::kMacro)) return call_macro(callee, arguments);
    if (!callee.is(Kind::kFunction)) return c_.refuse("call", callee);
    return call_builtin(c_, callee.items().empty() ? functions() : methods_of(arguments.given[0].kind), "function",
                        callee, arguments);
  }

  Value call_macro(const Value& macro, const Arguments& arguments) {
    const Nodes parameters = Nodes(macro.node->operands).subspan(1);
    Entered scope(*this, scope_of(macro));
    size_t unused = arguments.given.size() + arguments.named.items().size() / 2;
    // Every parameter is bound before any default is evaluated, because a default may read another parameter.
    for (const bool takes_defaults : {false, true}) {
      for (size_t i = 0; i < parameters.size() && c_.spend(); ++i) {
        const bool has_default = parameters[i].form == Form::kKeyword;
        const Value& name = (has_default ? parameters[i].operands[0] : parameters[i]).constant;
        const Value* given = i < arguments.given.size() ? &arguments.given[i] : find_in_dict(c_, arguments.named, name);
        if (!takes_defaults) {
          unused -= given != nullptr ? 1 : 0;
          put_in_dict(c_, scope.variables, name, given != nullptr ? *given : missing(name));
        } else if (given == nullptr && has_default) {
          put_in_dict(c_, scope.variables, name, value_of(parameters[i].operands[1]));
        }
      }
    }
    return unused != 0 ? c_.fail("a macro has an argument that it does not take") : capture(macro.node->operands[0]);
  }

  Context& c_;
  Text output_;
  Scope* scope_ = nullptr;
  int64_t scopes_made_ = 0, held_ = 0;
  int depth_ = 0;
  std::optional<Form> jump_;  // A `break` or `continue` that has yet to reach its loop.
};

}  // namespace

Text evaluate(Context& c, const Node& root, const Value& variables) { return Evaluator(c).run(root, variables); }

}  // namespace dragonet::llm::jinja
