// Traits are the facts that passes may assume about an operator without knowing which operator it is. Every default
// assumes nothing, so it is always correct: set only the traits that hold. tests/cpp/traits_test.cpp compares
// `scaling`, `wholeness` and each operator's bound with its reference kernel.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/interval.h"

namespace dragonet::ops {

// The operands at the positions from `first` up to, but not including, `end`.
struct Operands {
  size_t first = 0, end = 0;

  bool has(size_t operand) const { return first <= operand && operand < end; }
  bool empty() const { return first == end; }
};

inline constexpr Operands kFirstOperand{0, 1};
inline constexpr Operands kAllOperands{0, SIZE_MAX};

// Says what happens to the result when operands are multiplied by positive factors. The compiler uses it to move scales
// through a graph, for example to keep values within fp16's range.
enum class Scaling {
  kUnknown,
  kCommutes,   // f(s * a, s * b) = s * f(a, b) over all float operands, as for add and relu.
  kBilinear,   // f(s * a, t * b) = s * t * f(a, b), as for matmul. Later operands, such as a bias, are addends.
  kInvariant,  // f(s * a) = f(a) apart from the effect of epsilon, as for layer_norm.
};

// Says when a float result holds only whole numbers: always (floor), or if its operands do (add).
enum class Wholeness { kUnknown, kIfOperandsAre, kAlways };

// Says how an operator is discontinuous. Near a tie, the smallest error in an operand makes the result jump, so the
// compiler keeps such operands exact, and allows for ties when it compares results.
enum class Decision {
  kNone,
  kRounds,    // The operator rounds to a whole number, as floor does.
  kCompares,  // The operator compares with a threshold or with another operand, as lt does.
  kOrders,    // The operator returns the positions of the largest or smallest elements, as argmax does.
};

struct Traits {
  // The result consists of unchanged elements of these operands, as for reshape, concat and gather.
  Operands moved;
  // The result holds only zeros and elements of the first operand, which may be chosen by value, as in max pooling. The
  // result can therefore share that operand's quantization.
  bool selects = false;
  // An infinity anywhere in these operands leaves an infinity or a NaN in the result, so an fp16 overflow in them can
  // be detected later.
  Operands spreads_infinity;
  // These operands are indices or masks. Saturating their huge elements (say from -1e30 to fp16's -65504) does not
  // change the result.
  Operands saturable;
  // A huge element of an operand only makes an element of the result huge, as for add. So the operand may be saturated
  // if the result may.
  bool passes_saturation = false;
  Scaling scaling = Scaling::kUnknown;
  Wholeness wholeness = Wholeness::kUnknown;
  Decision decision = Decision::kNone;
  // The operator multiplies matrices, or is as costly, so it is worth moving to an accelerator.
  bool is_matmul = false;
  // The operator adds or subtracts its operands.
  bool is_sum = false;
  // The operator is periodic in its first operand, as sin is. That operand then needs a small absolute error, however
  // large its values are.
  bool is_periodic = false;
  // Outside this range of the first operand, the result stays within 1e-4 of its value at the edge, as for sigmoid. So
  // the operand may be clipped to the range when it is quantized.
  Interval responsive = kEverything;
  // Tiny elements of these operands affect the result as much as large ones, as in a logarithm or a divisor. They need
  // a small relative error.
  Operands magnifies;
};

// Returns the traits of an operator that copies every element of `operands` into its result, as transpose does.
inline constexpr Traits rearranging(Operands operands) {
  return {.moved = operands,
          .selects = operands.end == 1,
          .spreads_infinity = operands,
          .scaling = Scaling::kCommutes,
          .wholeness = Wholeness::kIfOperandsAre};
}

// Returns the traits of an operator that copies only some elements of `operands`, as slice and gather do. `indices` are
// the operands that say which.
inline constexpr Traits picking(Operands operands, Operands indices = {}) {
  Traits traits = rearranging(operands);
  traits.spreads_infinity = {};
  traits.saturable = indices;
  return traits;
}

// The traits of an operator that keeps the largest or the smallest of some elements, as amax does.
inline constexpr Traits kKeepsExtremes{
    .selects = true, .scaling = Scaling::kCommutes, .wholeness = Wholeness::kIfOperandsAre};

}  // namespace dragonet::ops
