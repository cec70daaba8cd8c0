// The values of a Jinja template, which behave as Python's do, and the budget that they are made from.
#pragma once

#include <ctime>
#include <memory>
#include <span>

#include "base/limits.h"
#include "base/result.h"
#include "text/chat/schema.h"

namespace dragonet::llm::jinja {

// A character that came from a user has this bit, and keeps it wherever the template puts it.
inline constexpr char32_t kQuoted = 1U << 30U;
inline char32_t bare(char32_t character) { return character & ~kQuoted; }

using Text = std::u32string;
using TextView = std::u32string_view;

enum class Kind : uint8_t {
  kUndefined,  // Its text is the name that was not found.
  kNone,
  kBool,
  kInteger,
  kReal,
  kText,
  kList,
  kTuple,
  kRange,
  kDict,       // Its items are keys and values in turn.
  kView,       // A dict's keys, values or items.
  kGenerator,  // A filter's result, which is always true, has no length, and gives each item once.
  kNamespace,  // Its integer is its place in the context.
  kLoop,       // Its integer names its scope.
  kMacro,      // Its integer names the scope in which its node was defined.
  kFunction,   // Its text is its name. A method has its object as its one item.
};

struct Body;
struct Node;

struct Value {
  Value();
  explicit Value(Kind own_kind, int64_t own_integer = 0);
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(Value other) noexcept;
  ~Value();

  static Value of_bool(bool flag) { return Value(Kind::kBool, flag ? 1 : 0); }
  static Value of_integer(int64_t number) { return Value(Kind::kInteger, number); }
  static Value of_real(double number);
  static Value of_macro(const Node& macro, int64_t scope);

  bool is(Kind other) const { return kind == other; }
  bool is_within(Kind first, Kind last) const { return kind >= first && kind <= last; }
  bool is_whole() const { return is_within(Kind::kBool, Kind::kInteger); }
  bool is_number() const { return is_within(Kind::kBool, Kind::kReal); }
  bool is_true() const;
  // Whether it is the text `ascii`.
  bool spells(std::string_view ascii) const;
  double real() const;
  // These are empty for a kind that has none.
  TextView text() const;
  std::span<const Value> items() const;

  Kind kind = Kind::kUndefined;
  bool is_markup = false;  // The filter `safe` gives such a text, and `+` escapes any other that it is joined to.
  int64_t integer = 0;     // Of a real, its bits.
  const Node* node = nullptr;
  std::shared_ptr<const Body> body;
};

using Values = std::vector<Value>;

struct Body {
  ~Body();

  Text text;
  Values items;
  int depth = 0;             // How deeply its items nest.
  mutable size_t taken = 0;  // How many items a generator has given.
  int64_t bytes = 0;
  int64_t* room = nullptr;  // The budget that gets those bytes back. A template's constants have none.
};

// Python's name for its type.
std::string_view to_string(Kind kind);
// Its text as UTF-8.
std::string to_string(const Value& value);
bool is_same_text(TextView a, TextView b);

struct Budget {
  int64_t steps = kMaxTemplateSteps, bytes = kMaxTemplateBytes;
};

// One rendering. It keeps only the first failure, after which no step is granted and nothing grows. So operations need
// not pass errors on, and every loop that is not already paid for ends. It must outlive the values that it makes.
class Context {
 public:
  Context(const Characters& characters, Budget budget, const std::tm& now)
      : characters_(characters), budget_(budget), now_(now) {}

  const Characters& characters() const { return characters_; }
  const std::tm& now() const { return now_; }
  bool ok() const { return status_.ok(); }
  const Status& status() const { return status_; }
  template <class... Parts>
  Value fail(const Parts&... parts) {
    return fail_with({Piece(parts)...});
  }
  // Fails because `action` is not for a value of this kind.
  Value refuse(std::string_view action, const Value& value);

  bool spend(size_t steps = 1);
  // Pays for looking at each character.
  bool scan(size_t characters) { return spend(1 + characters / 4); }
  // Whether the memory has room for so many more bytes.
  bool has_room(size_t bytes);

  void append(Text& text, TextView more);
  void append(Text& text, std::string_view ascii, char32_t mark = 0);
  void push(Values& items, Value item);
  Value make(Kind kind, Text text, Values items);
  Value text(TextView text);
  Value sequence(Kind kind, Values items);
  Value pair(const Value& first, const Value& second);
  Value from_utf8(std::string_view bytes, char32_t mark = 0);
  // A caller's values are paid for by their own size, and so add to the budget.
  Value from_tree(const Tree& tree, char32_t mark);

  Value new_namespace(Value dict);
  // The dict of a namespace. Values only name a namespace, so they form no cycle.
  Value& members(const Value& of) { return namespaces_[of.integer]; }

 private:
  Value fail_with(std::initializer_list<Piece> message);

  const Characters& characters_;
  Budget budget_;
  std::tm now_;
  Status status_;
  Values namespaces_;
};

}  // namespace dragonet::llm::jinja
