// The values of a Jinja template, which behave like Python's, and the budget that limits a rendering.
#pragma once

#include <ctime>
#include <memory>
#include <span>

#include "base/limits.h"
#include "base/result.h"
#include "text/chat/schema.h"

namespace dragonet::llm::jinja {

// Marks a character that came from a user. The bit follows the character wherever the template puts it, so that the
// tokenizer never turns a user's text into a special token. `bare` removes it.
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
  kDict,       // Its items are alternating keys and values.
  kView,       // A dict's keys, values or items.
  kGenerator,  // A filter's result, which is always true, has no length, and yields each item once.
  kNamespace,  // Its integer is its index among the context's namespaces.
  kLoop,       // Its integer is the id of its scope.
  kMacro,      // Its integer is the id of the scope in which it was defined.
  kFunction,   // Its text is its name. A method's only item is its object.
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
  // Whether the value's text equals `ascii`.
  bool text_equals(std::string_view ascii) const;
  double real() const;
  // These are empty for kinds that have no text or no items.
  TextView text() const;
  std::span<const Value> items() const;

  Kind kind = Kind::kUndefined;
  bool is_markup = false;  // Set by the filter `safe`. `+` escapes any other string that is joined to markup.
  int64_t integer = 0;     // For kReal, the bits of the double.
  const Node* node = nullptr;
  std::shared_ptr<const Body> body;
};

using Values = std::vector<Value>;

struct Body {
  ~Body();

  Text text;
  Values items;
  int depth = 0;             // How deeply its items nest.
  mutable size_t taken = 0;  // How many items a generator has yielded.
  int64_t bytes = 0;
  int64_t* room = nullptr;  // The budget to which `bytes` is refunded. It is null for a template's constants.
};

// Returns Python's name for the type.
std::string_view to_string(Kind kind);
// Returns the value's text as UTF-8.
std::string to_string(const Value& value);
bool is_same_text(TextView a, TextView b);

struct Budget {
  int64_t steps = kMaxTemplateSteps, bytes = kMaxTemplateBytes;
};

// The state of one rendering: its budget and its first failure. After a failure, `spend` returns false and nothing
// grows. So operations need not return errors, and every loop that was not paid for in advance ends. A context must
// outlive the values that it makes.
class Context {
 public:
  // If `date` is null, the clock is used.
  Context(const Characters& characters, Budget budget, const std::tm* date)
      : characters_(characters), budget_(budget), date_(date) {}

  const Characters& characters() const { return characters_; }
  std::tm now() const;
  bool ok() const { return status_.ok(); }
  const Status& status() const { return status_; }
  template <class... Parts>
  Value fail(const Parts&... parts) {
    return fail_with({Piece(parts)...});
  }
  // Fails because `action` does not apply to a value of this kind.
  Value refuse(std::string_view action, const Value& value);

  bool spend(size_t steps = 1);
  // Charges the budget for reading this many characters.
  bool scan(size_t characters) { return spend(1 + characters / 4); }
  // Returns whether the memory budget has room for this many more bytes, and fails if it has not.
  bool has_room(size_t bytes);
  // Charges the budget for memory outside any value's body, or refunds it if `bytes` is negative.
  void hold(int64_t bytes) { budget_.bytes -= bytes; }

  void append(Text& text, TextView more);
  void append(Text& text, std::string_view ascii, char32_t mark = 0);
  void push(Values& items, Value item);
  Value make(Kind kind, Text text, Values items);
  Value text(TextView text);
  Value sequence(Kind kind, Values items);
  Value pair(const Value& first, const Value& second);
  Value from_utf8(std::string_view bytes, char32_t mark = 0);
  // Converts a caller's data. It adds to the budget in proportion to its size, so that long chats fit.
  Value from_tree(const Tree& tree, char32_t mark);

  Value new_namespace(Value dict);
  // Returns the dict of a namespace. Values refer to a namespace by index, so they cannot form a reference cycle.
  Value& members(const Value& of) { return namespaces_[of.integer]; }

 private:
  Value fail_with(std::initializer_list<Piece> message);

  const Characters& characters_;
  Budget budget_;
  const std::tm* date_;
  Status status_;
  Values namespaces_;
};

}  // namespace dragonet::llm::jinja
