// Builds the automaton of the JSON numbers in a range.
#pragma once

#include <cmath>

#include "base/tree.h"
#include "text/grammar/automaton.h"

namespace dragonet::llm::constraint {

// A JSON parser reads plain digits as an integer, and rounds any other number to a double. So each kind has its own
// bounds, which are inclusive.
struct NumberRange {
  static constexpr int64_t kLeastInteger = std::numeric_limits<int64_t>::min();
  static constexpr int64_t kMostInteger = std::numeric_limits<int64_t>::max();

  int64_t least_integer = kLeastInteger, most_integer = kMostInteger;
  double least_real = -HUGE_VAL, most_real = HUGE_VAL;
  int64_t multiple_of = 1;
  bool has_reals = true;

  // `bound` is an integer or a finite double.
  void narrow(const Tree& bound, bool is_upper, bool is_exclusive);
  bool contains(int64_t integer) const;
  bool contains(double real) const { return has_reals && real >= least_real && real <= most_real; }
  // Returns a cache key, which is the same for equal ranges.
  std::string key() const;
};

Automaton numbers_in(const NumberRange& range, Budget& budget);

}  // namespace dragonet::llm::constraint
