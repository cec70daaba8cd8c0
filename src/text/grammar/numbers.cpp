#include "text/grammar/numbers.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <unordered_map>

#include "base/json.h"
#include "text/grammar/regex.h"

namespace dragonet::llm::constraint {
namespace {

constexpr std::string_view kIntegerForm = R"(0|-?[1-9]\d{0,18})";
// This matches everything that Python writes for a double from 1e-307 to 1e308, and nothing that parses as infinity.
constexpr std::string_view kRealForm =
    R"(-?((0|[1-9]\d{0,15})\.\d{1,20}|[1-9](\.\d{1,16})?[eE][-+]?([0-2]?\d?\d|30[0-7])))";
constexpr double kLeastWritten = 1e-307, kBeyondIntegers = 0x1p63;

int sign_of(int64_t number) { return number > 0 ? 1 : (number < 0 ? -1 : 0); }

// A number as d.ddd times a power of ten, with no zero at either end of its digits.
struct Decimal {
  int sign = 0;
  std::string digits;
  int32_t power = 0;

  explicit Decimal(const std::string& text) {
    const size_t mark = std::min(text.find('e'), text.size());
    digits = text.substr(text[0] == '-' ? 1 : 0, text[0] == '-' ? mark - 1 : mark);
    const size_t point = std::min(digits.find('.'), digits.size());
    digits.erase(point, 1);
    const size_t zeros = digits.find_first_not_of('0');
    digits.erase(digits.find_last_not_of('0') + 1).erase(0, zeros);
    if (digits.empty()) return;
    sign = text[0] == '-' ? -1 : 1;
    const int64_t exponent = mark < text.size() ? std::strtol(&text[mark + 1], nullptr, 10) : 0;
    power = static_cast<int32_t>(static_cast<int64_t>(point - zeros - 1) + exponent);
  }
};

// Compares a number in kIntegerForm or kRealForm with a bound, a character at a time. It keeps only what can still
// change the answer, so that it has few states.
struct Comparison {
  enum Part : int32_t { kWhole, kZeros, kFraction, kExponent, kNegativeExponent };

  Part part = kWhole;
  int32_t sign = 1;
  int32_t is_zero = 1;
  int32_t matched = 0;  // How many of the bound's leading digits the number has matched.
  int32_t order = 0;    // The sign of the difference at the first digit that did not match.
  int32_t power = -1;

  void read(char32_t character, const Decimal& bound) {
    const auto digit = static_cast<int32_t>(character - '0');
    if (character == 'e' || character == 'E') {
      part = kExponent;
      power = 0;
    } else if (character == '-') {
      if (part == kExponent) part = kNegativeExponent;
      if (part == kWhole) sign = -1;
    } else if (character == '.') {
      part = is_zero != 0 ? kZeros : kFraction;
    } else if (character == '+') {
      return;
    } else if (part >= kExponent) {
      const int32_t size = std::min(std::abs(power) * 10 + digit, std::abs(bound.power) + 1);
      power = part == kExponent ? size : -size;
    } else if (is_zero != 0 && digit == 0) {
      if (part == kZeros) power = std::max(power - 1, std::min(bound.power - 1, -1));
    } else {
      is_zero = 0;
      if (part == kWhole) power = std::min(power + 1, std::max(bound.power + 1, 0));
      if (part == kZeros) part = kFraction;
      const bool has_more = matched < std::ssize(bound.digits);
      if (order == 0) order = sign_of(digit - (has_more ? bound.digits[matched] - '0' : 0));
      matched = order != 0 ? 0 : matched + (has_more ? 1 : 0);
    }
    if (part == kFraction) power = std::clamp(power, bound.power - 1, bound.power + 1);
  }

  // Returns the sign of the number minus the bound.
  int result(const Decimal& bound) const {
    if (is_zero != 0 || sign != bound.sign) return is_zero != 0 ? -bound.sign : sign;
    if (power != bound.power) return sign * sign_of(power - bound.power);
    return sign * (order != 0 ? order : sign_of(matched - std::ssize(bound.digits)));
  }
};

// Returns the index in `merged` of a state that is equivalent to `state`, adding it if there is none.
int32_t merge_state(const Automaton& numbers, int32_t state, std::vector<int32_t>& places,
                    std::unordered_map<StateName, int32_t>& by_edges, Automaton& merged) {
  if (places[state] >= 0) return places[state];
  State result = {{}, numbers[state].label, numbers[state].distance};
  for (Edge edge : numbers[state].edges) {
    edge.target = merge_state(numbers, edge.target, places, by_edges, merged);
    append_edge(result.edges, edge);
  }
  StateName name = {static_cast<char32_t>(result.label)};
  for (const Edge& edge : result.edges) name += {edge.first, edge.last, static_cast<char32_t>(edge.target)};
  const auto [place, is_new] = by_edges.try_emplace(name, static_cast<int32_t>(merged.size()));
  if (is_new) merged.push_back(std::move(result));
  return places[state] = place->second;
}

// Merges equivalent states. The number of digits is bounded, so there is no cycle and the recursion is shallow.
Automaton minimize(const Automaton& numbers) {
  if (numbers.empty()) return {};
  std::vector<int32_t> places(numbers.size(), -1);
  std::unordered_map<StateName, int32_t> by_edges;
  // The start state is added last, and then moved to this reserved first index.
  Automaton merged(1);
  merge_state(numbers, 0, places, by_edges, merged);
  merged[0] = merged.back();
  merged.pop_back();
  return merged;
}

// Keeps the numbers above `bound` if `side` is 1, or below it if `side` is -1.
Automaton keep_one_side(const Automaton& numbers, const std::string& bound, int side, bool may_equal, Budget& budget) {
  if (numbers.empty()) return {};
  const Decimal decimal(bound);
  using Words = std::array<char32_t, sizeof(Comparison) / sizeof(char32_t)>;
  const auto name_of = [](const Comparison& comparison, int32_t state) {
    const auto words = std::bit_cast<Words>(comparison);
    return StateName(words.data(), words.size()) + static_cast<char32_t>(state);
  };
  const auto visit = [&](const StateName& name, const Link& link) {
    Words words;
    name.copy(words.data(), words.size());
    const auto comparison = std::bit_cast<Comparison>(words);
    for (const Edge& edge : numbers[name.back()].edges) {
      for (char32_t character = edge.first; character <= edge.last; ++character) {
        Comparison next = comparison;
        next.read(character, decimal);
        link({character, character}, name_of(next, edge.target));
      }
    }
    const int result = comparison.result(decimal);
    return result == side || (result == 0 && may_equal) ? numbers[name.back()].label : -1;
  };
  return minimize(explore(name_of({}, 0), visit, budget));
}

Automaton keep_reals_one_side(const Automaton& reals, double bound, int side, Budget& budget) {
  if (std::isinf(bound)) return bound * side < 0 ? reals : Automaton();
  if (std::abs(bound) < kLeastWritten) return keep_one_side(reals, "0", side, bound * side <= 0, budget);
  // Rounding is monotonic, so a text on one side of the bound's shortest digits parses to a double on that side, or to
  // the bound.
  return keep_one_side(reals, real_text(bound), side, true, budget);
}

Automaton multiples_of(int64_t divisor, Budget& budget) {
  const auto visit = [&](const StateName& remainder, const Link& link) {
    link({'-', '-'}, remainder);
    for (char32_t digit = 0; digit < 10; ++digit)
      link({'0' + digit, '0' + digit}, {static_cast<char32_t>((remainder[0] * int64_t{10} + digit) % divisor)});
    return remainder[0] == 0 ? 0 : -1;
  };
  return explore({0}, visit, budget);
}

}  // namespace

void NumberRange::narrow(const Tree& bound, bool is_upper, bool is_exclusive) {
  const int64_t* given_integer = bound.as<int64_t>();
  double real = given_integer != nullptr ? static_cast<double>(*given_integer) : *bound.as<double>();
  const int inwards = is_upper ? -1 : 1;
  // A bound this large may be an integer that was rounded outwards.
  const bool may_be_rounded = std::abs(real) >= (given_integer != nullptr ? 0x1p53 : kBeyondIntegers);
  const double whole = is_upper ? std::floor(real) : std::ceil(real);
  const bool excludes_whole = is_exclusive && whole == real;
  bool has_integers = whole * inwards < 0;
  if (given_integer != nullptr || std::abs(whole) < kBeyondIntegers) {
    int64_t integer = given_integer != nullptr ? *given_integer : static_cast<int64_t>(whole);
    has_integers = !excludes_whole || integer != (is_upper ? kLeastInteger : kMostInteger);
    if (excludes_whole && has_integers) integer += inwards;
    (is_upper ? most_integer : least_integer) =
        is_upper ? std::min(most_integer, integer) : std::max(least_integer, integer);
  } else if (whole == -kBeyondIntegers) {
    least_integer = std::max(least_integer, kLeastInteger + 1);
  }
  if (!has_integers) {
    least_integer = kMostInteger;
    most_integer = kLeastInteger;
  }
  if (is_exclusive || may_be_rounded) real = std::nextafter(real, inwards * HUGE_VAL);
  (is_upper ? most_real : least_real) = is_upper ? std::min(most_real, real) : std::max(least_real, real);
}

bool NumberRange::contains(int64_t integer) const {
  return integer >= least_integer && integer <= most_integer && integer % multiple_of == 0;
}

std::string NumberRange::key() const {
  return cat(least_integer, " ", most_integer, " ", multiple_of, " ",
             has_reals ? cat(real_text(least_real), " ", real_text(most_real)) : "");
}

Automaton numbers_in(const NumberRange& range, Budget& budget) {
  Automaton integers = *compile_regex(kIntegerForm, Matching::kWhole, budget);
  integers = keep_one_side(integers, cat(range.least_integer), 1, true, budget);
  integers = keep_one_side(integers, cat(range.most_integer), -1, true, budget);
  if (range.multiple_of > 1) integers = intersect(integers, multiples_of(range.multiple_of, budget), budget);
  if (!range.has_reals) return integers;
  Automaton reals = minimize(*compile_regex(kRealForm, Matching::kWhole, budget));
  reals = keep_reals_one_side(reals, range.least_real, 1, budget);
  return unite(integers, keep_reals_one_side(reals, range.most_real, -1, budget), budget);
}

}  // namespace dragonet::llm::constraint
