// What passes may assume of an operator without knowing it. Every default assumes nothing, and so is always right.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/interval.h"

namespace dragonet::ops {

// A run of operands, by position.
struct Operands {
  size_t first = 0, end = 0;

  bool has(size_t operand) const { return first <= operand && operand < end; }
  bool empty() const { return first == end; }
};

inline constexpr Operands kFirstOperand{0, 1};
inline constexpr Operands kAllOperands{0, SIZE_MAX};

// What multiplying the operands by positive numbers does to the result.
enum class Scaling {
  kUnknown,
  kCommutes,   // One factor on all the float operands is that factor on the result.
  kBilinear,   // The factors on the first two operands multiply. Later operands are added to the product.
  kInvariant,  // A factor on the first operand changes nothing but the weight of its epsilon.
};

// When a float result holds only whole numbers.
enum class Wholeness { kUnknown, kIfOperandsAre, kAlways };

// How the result jumps where the operands tie, so that the least error there changes it by a whole step.
enum class Decision {
  kNone,
  kRounds,    // To a whole number.
  kCompares,  // With a threshold, or with another operand.
  kOrders,    // It gives the positions of its operand's largest or smallest elements.
};

struct Traits {
  // The result is made of these operands' elements, unchanged.
  Operands moved;
  // The result holds nothing but zeros and elements of the first operand, which it may choose by their values.
  bool selects = false;
  // Each element of these operands reaches the result, where an infinite one leaves an infinity or a NaN.
  Operands spreads_infinity;
  // These operands are indices or a mask: the result is the same if their huge elements are less huge.
  Operands saturable;
  // A huge element of an operand only makes an element of the result huge.
  bool passes_saturation = false;
  Scaling scaling = Scaling::kUnknown;
  Wholeness wholeness = Wholeness::kUnknown;
  Decision decision = Decision::kNone;
  // It multiplies matrices, which is what accelerators are for.
  bool is_matmul = false;
  // It adds or subtracts its operands.
  bool is_sum = false;
  // It repeats along its first operand, so it needs that operand's absolute error to be small, however large it is.
  bool is_periodic = false;
  // Beyond this range of the first operand, the result stays within 1e-4 of what it is at the edge.
  Interval responsive = kEverything;
  // It makes tiny elements of these operands count beside large ones, as a logarithm or a division does.
  Operands magnifies;
};

// An operator that puts every element of these operands somewhere in its result.
inline constexpr Traits rearranging(Operands operands) {
  return {.moved = operands,
          .selects = operands.end == 1,
          .spreads_infinity = operands,
          .scaling = Scaling::kCommutes,
          .wholeness = Wholeness::kIfOperandsAre};
}

// An operator that puts some elements of these operands in its result, at the places that `indices` give.
inline constexpr Traits picking(Operands operands, Operands indices = {}) {
  Traits traits = rearranging(operands);
  traits.spreads_infinity = {};
  traits.saturable = indices;
  return traits;
}

// An operator that keeps the largest or the smallest of some elements.
inline constexpr Traits kKeepsExtremes{
    .selects = true, .scaling = Scaling::kCommutes, .wholeness = Wholeness::kIfOperandsAre};

}  // namespace dragonet::ops
