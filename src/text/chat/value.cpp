#include "text/chat/value.h"

#include <algorithm>
#include <array>
#include <bit>

#include "text/unicode.h"

namespace dragonet::llm::jinja {

// These are out of line to keep the library small, since values are copied and destroyed in hundreds of places.
[[gnu::noinline]] Value::Value() = default;
[[gnu::noinline]] Value::Value(Kind own_kind, int64_t own_integer) : kind(own_kind), integer(own_integer) {}
[[gnu::noinline]] Value::Value(const Value& other) = default;
[[gnu::noinline]] Value::Value(Value&& other) noexcept = default;
[[gnu::noinline]] Value::~Value() = default;

Value& Value::operator=(Value other) noexcept {
  kind = other.kind;
  is_markup = other.is_markup;
  integer = other.integer;
  node = other.node;
  body.swap(other.body);
  return *this;
}

Value Value::of_real(double number) { return Value(Kind::kReal, std::bit_cast<int64_t>(number)); }

Value Value::of_macro(const Node& macro, int64_t scope) {
  Value value(Kind::kMacro, scope);
  value.node = &macro;
  return value;
}

bool Value::is_true() const {
  if (is_number()) return real() != 0;
  return kind >= Kind::kGenerator || (kind >= Kind::kText && !(text().empty() && items().empty()));
}

bool Value::text_equals(std::string_view ascii) const {
  return std::ranges::equal(text(), ascii, [](char32_t a, unsigned char b) { return bare(a) == b; });
}

double Value::real() const { return is(Kind::kReal) ? std::bit_cast<double>(integer) : static_cast<double>(integer); }

TextView Value::text() const { return body ? body->text : TextView(); }

std::span<const Value> Value::items() const {
  return body ? std::span(body->items).subspan(body->taken) : std::span<const Value>();
}

Body::~Body() {
  if (room != nullptr) *room += bytes;
}

std::string_view to_string(Kind kind) {
  static constexpr std::array<char[10], 16> kNames = {"undefined", "none",  "bool",  "int",     "float", "str",
                                                      "list",      "tuple", "range", "dict",    "view",  "generator",
                                                      "namespace", "loop",  "macro", "function"};
  return kNames[static_cast<size_t>(kind)];
}

std::string to_string(const Value& value) {
  Text text(value.text());
  std::ranges::transform(text, text.begin(), bare);
  return to_utf8(text);
}

bool is_same_text(TextView a, TextView b) { return std::ranges::equal(a, b, {}, bare, bare); }

std::tm Context::now() const {
  if (date_ != nullptr) return *date_;
  const std::time_t seconds = std::time(nullptr);
  std::tm local{};
  localtime_r(&seconds, &local);
  return local;
}

Value Context::fail_with(std::initializer_list<Piece> message) {
  if (ok()) status_ = Error(ErrorCode::kInvalidArgument, message);
  return {};
}

Value Context::refuse(std::string_view action, const Value& value) {
  if (value.is(Kind::kUndefined) && !value.text().empty()) return fail("'", value, "' is undefined");
  return fail("it cannot ", action, " a value of the type ", value.kind);
}

bool Context::spend(size_t steps) {
  if (!ok()) return false;
  budget_.steps -= static_cast<int64_t>(steps);
  if (budget_.steps < 0) fail("it takes more steps than the limit; shorten the chat");
  return ok();
}

bool Context::has_room(size_t bytes) {
  if (std::cmp_greater(bytes, budget_.bytes)) fail("it takes more memory than the limit; shorten the chat");
  return ok();
}

void Context::append(Text& text, TextView more) {
  // Copying this many characters takes about as long as one step.
  constexpr size_t kCharactersPerStep = 32;
  if (spend(1 + more.size() / kCharactersPerStep) && has_room((text.size() + more.size()) * sizeof(char32_t)))
    text += more;
}

void Context::append(Text& text, std::string_view ascii, char32_t mark) {
  if (!scan(ascii.size()) || !has_room((text.size() + ascii.size()) * sizeof(char32_t))) return;
  for (const unsigned char byte : ascii) text += static_cast<char32_t>(byte | mark);
}

void Context::push(Values& items, Value item) {
  if (spend() && has_room((items.size() + 1) * sizeof(Value))) items.push_back(std::move(item));
}

Value Context::make(Kind kind, Text text, Values items) {
  const size_t bytes = sizeof(Body) + text.capacity() * sizeof(char32_t) + items.capacity() * sizeof(Value);
  int depth = 0;
  for (const Value& item : items) depth = std::max(depth, item.body ? item.body->depth + 1 : 0);
  if (depth > kMaxTreeDepth) fail("it nests a value more than ", kMaxTreeDepth, " deep");
  if (!spend() || !has_room(bytes)) return {};
  const auto body = std::make_shared<Body>();
  body->text = std::move(text);
  body->items = std::move(items);
  body->depth = depth;
  body->bytes = static_cast<int64_t>(bytes);
  body->room = &budget_.bytes;
  budget_.bytes -= body->bytes;
  Value value(kind);
  value.body = body;
  return value;
}

Value Context::text(TextView text) {
  Text copy;
  append(copy, text);
  return make(Kind::kText, std::move(copy), {});
}

Value Context::sequence(Kind kind, Values items) { return make(kind, {}, std::move(items)); }

Value Context::pair(const Value& first, const Value& second) { return sequence(Kind::kTuple, {first, second}); }

Value Context::from_utf8(std::string_view bytes, char32_t mark) {
  Result<Text> text = llm::from_utf8(bytes);
  if (!text.ok()) return fail(text.error().message());
  for (char32_t& character : *text) character |= mark;
  return make(Kind::kText, std::move(*text), {});
}

Value Context::from_tree(const Tree& tree, char32_t mark) {
  // The allowance covers a template that holds a few copies of its input at once, and reads it a few times.
  const auto from_text = [&](const std::string& text) {
    budget_.bytes += 8 * sizeof(char32_t) * text.size();
    budget_.steps += std::ssize(text);
    return from_utf8(text, mark);
  };
  if (const auto* flag = tree.as<bool>()) return Value::of_bool(*flag);
  if (const auto* integer = tree.as<int64_t>()) return Value::of_integer(*integer);
  if (const auto* real = tree.as<double>()) return Value::of_real(*real);
  if (const auto* text = tree.as<std::string>()) return from_text(*text);
  Values items;
  if (const auto* list = tree.as<Tree::List>()) {
    for (const Tree& item : *list) push(items, from_tree(item, mark));
    return sequence(Kind::kList, std::move(items));
  }
  if (tree.as<Tree::Map>() == nullptr) return Value(Kind::kNone);
  for (const auto& [key, value] : *tree.as<Tree::Map>()) {
    push(items, from_text(key));
    push(items, from_tree(value, mark));
  }
  return sequence(Kind::kDict, std::move(items));
}

Value Context::new_namespace(Value dict) {
  push(namespaces_, std::move(dict));
  return ok() ? Value(Kind::kNamespace, std::ssize(namespaces_) - 1) : Value();
}

}  // namespace dragonet::llm::jinja
