#include "text/chat/operators.h"

#include <algorithm>
#include <cmath>

#include "text/chat/access.h"
#include "text/chat/printing.h"

namespace dragonet::llm::jinja {
namespace {

bool are_alike_sequences(const Value& a, const Value& b) {
  return a.kind == b.kind && a.is_within(Kind::kList, Kind::kTuple);
}

bool contains(Context& c, const Value& container, const Value& item) {
  if (container.is(Kind::kDict)) return find_in_dict(c, container, item) != nullptr;
  if (container.is(Kind::kText)) {
    if (!item.is(Kind::kText)) c.refuse("search a text for", item);
    return find_text(c, container.text(), item.text()) != TextView::npos;
  }
  const Value all = items_of(c, container);
  return std::ranges::any_of(all.items(), [&](const Value& other) { return are_equal(c, other, item); });
}

Value joined(Context& c, const Value& a, const Value& b) {
  if (a.is(Kind::kText)) {
    const bool is_markup = a.is_markup || b.is_markup;
    Text text;
    for (const Value* part : {&a, &b}) c.append(text, (is_markup ? escaped(c, *part) : *part).text());
    Value result = c.make(Kind::kText, std::move(text), {});
    result.is_markup = is_markup;
    return result;
  }
  Values items;
  for (const Value* part : {&a, &b}) {
    for (const Value& item : part->items()) c.push(items, item);
  }
  return c.sequence(a.kind, std::move(items));
}

Value repeated(Context& c, const Value& part, int64_t count) {
  Text text;
  Values items;
  for (; count > 0 && part.is_true() && c.ok(); --count) {
    c.append(text, part.text());
    for (const Value& item : part.items()) c.push(items, item);
  }
  Value result = c.make(part.kind, std::move(text), std::move(items));
  result.is_markup = part.is_markup;
  return result;
}

// Python's integers are unbounded, so a result that overflows 64 bits is an error and does not wrap.
Value calculate_whole(Context& c, int64_t a, std::string_view sign, int64_t b) {
  int64_t result = 1;
  bool overflows = false;
  if (sign == "+") {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (sign == "-") {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (sign == "*") {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (sign == "**") {
    for (; b > 0 && !overflows && c.spend(); --b) overflows = __builtin_mul_overflow(result, a, &result);
  } else if (a == INT64_MIN && b == -1) {
    overflows = true;
  } else {
    const bool rounds_up = a % b != 0 && (a < 0) != (b < 0);
    result = sign == "%" ? a % b + (rounds_up ? b : 0) : a / b - (rounds_up ? 1 : 0);
  }
  return overflows ? c.fail("an integer does not fit 64 bits") : Value::of_integer(result);
}

double calculate_real(double a, std::string_view sign, double b) {
  if (sign == "+") return a + b;
  if (sign == "-") return a - b;
  if (sign == "*") return a * b;
  if (sign == "/") return a / b;
  if (sign == "**") return std::pow(a, b);
  double rest = std::fmod(a, b);
  if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
  return sign == "%" ? std::copysign(rest, b) : std::copysign(std::round((a - rest) / b), a / b);
}

bool matches_at(Context& c, TextView text, TextView part, size_t at) {
  const auto differs = std::ranges::mismatch(part, text.substr(at), {}, bare, bare).in1;
  // The callers charge the budget for the first character at each position.
  return (differs == part.begin() || c.scan(differs - part.begin())) && differs == part.end();
}

}  // namespace

bool are_equal(Context& c, const Value& a, const Value& b) {
  if (!c.spend()) return false;
  if (a.is_number() && b.is_number()) return std::is_eq(order_of(c, a, b));
  if (a.kind != b.kind) return false;
  if (a.kind <= Kind::kNone) return true;
  if (a.is(Kind::kText))
    return a.text().size() == b.text().size() && c.scan(a.text().size()) && is_same_text(a.text(), b.text());
  if (a.kind > Kind::kDict) return a.body == b.body && a.integer == b.integer && a.node == b.node;
  if (a.items().size() != b.items().size()) return false;
  const bool is_dict = a.is(Kind::kDict);
  for (size_t i = is_dict ? 1 : 0; i < a.items().size(); i += is_dict ? 2 : 1) {
    const Value* other = is_dict ? find_in_dict(c, b, a.items()[i - 1]) : &b.items()[i];
    if (other == nullptr || !are_equal(c, a.items()[i], *other)) return false;
  }
  return true;
}

std::partial_ordering order_of(Context& c, const Value& a, const Value& b) {
  if (a.is_whole() && b.is_whole()) return a.integer <=> b.integer;
  if (a.is_number() && b.is_number()) return a.real() <=> b.real();
  if (a.is(Kind::kText) && b.is(Kind::kText) && c.scan(a.text().size())) {
    const TextView left = a.text();
    const TextView right = b.text();
    const auto [x, y] = std::ranges::mismatch(left, right, {}, bare, bare);
    return x != left.end() && y != right.end() ? bare(*x) <=> bare(*y) : left.size() <=> right.size();
  }
  if (!are_alike_sequences(a, b) || !c.spend()) {
    c.fail("it cannot order the types ", a.kind, " and ", b.kind);
    return std::partial_ordering::unordered;
  }
  for (size_t i = 0; i < std::min(a.items().size(), b.items().size()); ++i) {
    if (!are_equal(c, a.items()[i], b.items()[i])) return order_of(c, a.items()[i], b.items()[i]);
  }
  return a.items().size() <=> b.items().size();
}

bool compare(Context& c, const Value& a, std::string_view sign, const Value& b) {
  if (sign == "==" || sign == "!=") return are_equal(c, a, b) == (sign == "==");
  if (sign.ends_with("in")) return contains(c, b, a) == (sign == "in");
  const std::partial_ordering order = order_of(c, a, b);
  return std::is_eq(order) ? sign.ends_with('=') : sign.starts_with('<') ? std::is_lt(order) : std::is_gt(order);
}

Value calculate(Context& c, const Value& a, std::string_view sign, const Value& b) {
  if (sign == "~") {
    Text text;
    write(c, a, text);
    write(c, b, text);
    return c.make(Kind::kText, std::move(text), {});
  }
  if (a.is_number() && b.is_number()) {
    const bool keeps_whole = a.is_whole() && b.is_whole() && sign != "/" && (sign != "**" || b.integer >= 0);
    const bool divides = sign != "+" && sign != "-" && sign != "*" && sign != "**";
    if (divides ? b.real() == 0 : sign == "**" && a.real() == 0 && b.real() < 0) return c.fail("it divides by zero");
    return keeps_whole ? calculate_whole(c, a.integer, sign, b.integer)
                       : Value::of_real(calculate_real(a.real(), sign, b.real()));
  }
  if (sign == "+" && a.kind == b.kind && a.is_within(Kind::kText, Kind::kTuple)) return joined(c, a, b);
  if (sign == "*" && a.is_within(Kind::kText, Kind::kTuple) && b.is_whole()) return repeated(c, a, b.integer);
  if (sign == "*" && b.is_within(Kind::kText, Kind::kTuple) && a.is_whole()) return repeated(c, b, a.integer);
  if (sign == "%" && a.is(Kind::kText)) return format_percents(c, a, b);
  if (a.is(Kind::kUndefined) || b.is(Kind::kUndefined))
    return c.refuse("calculate with", a.is(Kind::kUndefined) ? a : b);
  return c.fail("it cannot apply '", sign, "' to the types ", a.kind, " and ", b.kind);
}

size_t find_text(Context& c, TextView text, TextView part, size_t start) {
  size_t at = start;
  while (at + part.size() <= text.size() && c.ok() && !matches_at(c, text, part, at)) ++at;
  return c.scan(at - start) && at + part.size() <= text.size() ? at : TextView::npos;
}

size_t find_last_text(Context& c, TextView text, TextView part) {
  size_t end = text.size();
  while (end >= part.size() && c.ok() && !matches_at(c, text, part, end - part.size())) --end;
  return c.scan(text.size() - end) && end >= part.size() ? end - part.size() : TextView::npos;
}

// This merge sort stays in bounds even if the comparisons are inconsistent, which std::stable_sort does not promise.
std::vector<uint32_t> sorted_indices(Context& c, std::span<const Value> keys, bool descends) {
  const size_t count = keys.size();
  std::vector<uint32_t> places(count);
  std::vector<uint32_t> merged(count);
  for (size_t i = 0; i < count; ++i) places[i] = i;
  for (size_t width = 1; width < count && c.spend(count); width *= 2, places.swap(merged)) {
    for (size_t at = 0; at < count;) {
      const size_t middle = std::min(at + width, count);
      const size_t end = std::min(middle + width, count);
      for (size_t left = at, right = middle; at < end; ++at) {
        const bool takes_right = left == middle || (right < end && compare(c, keys[places[right]], descends ? ">" : "<",
                                                                           keys[places[left]]));
        merged[at] = places[takes_right ? right++ : left++];
      }
    }
  }
  return places;
}

}  // namespace dragonet::llm::jinja
