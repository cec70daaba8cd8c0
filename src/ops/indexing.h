// Operators that read or write at positions given by a tensor. A position out of range is an error.
#pragma once

#include "ops/op.h"

namespace dragonet::ops {

// Inputs: x, and integer indices of any shape. In the result, the indices' shape replaces x's `axis`.
struct Gather {
  static constexpr Family kFamily = Family::kGather;
  int64_t axis = 0;
  bool wrap = false;  // Negative indices count from the end.

  static constexpr std::string_view name() { return "gather"; }
  void fields(auto& field) {
    field("axis", axis);
    field("wrap", wrap);
  }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  static Traits traits() { return picking(kFirstOperand, {1, SIZE_MAX}); }
  static double work(TypeList /*inputs*/, TypeList outputs) { return static_cast<double>(outputs[0].elements()); }
};

// result[i, j] = x[i, indices[i, j]] for an `axis` of 1. The indices may be shorter than x along the other axes.
struct GatherElements {
  static constexpr Family kFamily = Family::kGather;
  int64_t axis = 0;

  static constexpr std::string_view name() { return "gather_elements"; }
  void fields(auto& field) { field("axis", axis); }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  static Traits traits() { return picking(kFirstOperand, {1, SIZE_MAX}); }
};

// Returns x[i, j, ...]. The inputs are x and then i, j and so on, all of one shape. Negative indices count from the
// end.
struct GatherPoints {
  static constexpr Family kFamily = Family::kGather;
  static constexpr std::string_view name() { return "gather_points"; }
  void fields(auto& /*field*/) {}
  static Result<Types> infer(TypeList inputs);
  static Status evaluate(Views inputs, Views outputs);
  static Traits traits() { return picking(kFirstOperand, {1, SIZE_MAX}); }
};

// Says how a scattered value is combined with the element that is already there.
enum class Merge { kReplace, kSum, kProduct, kMax, kMin };

inline std::span<const std::string_view> names_of(Merge /*tag*/) {
  static constexpr std::array<std::string_view, 5> kNames = {"replace", "sum", "prod", "amax", "amin"};
  return kNames;
}

inline Traits scattering(Merge merge) {
  constexpr Operands kIndices{2, SIZE_MAX};
  if (merge == Merge::kReplace) return picking({0, 2}, kIndices);
  return {.saturable = kIndices,
          .scaling = merge == Merge::kProduct ? Scaling::kUnknown : Scaling::kCommutes,
          .wholeness = Wholeness::kIfOperandsAre,
          .is_sum = merge == Merge::kSum};
}

// The inverse of GatherElements. It writes in row-major order. Inputs: x, values, and indices of the values' shape.
struct ScatterElements {
  static constexpr Family kFamily = Family::kScatter;
  int64_t axis = 0;
  Merge merge = Merge::kReplace;

  static constexpr std::string_view name() { return "scatter_elements"; }
  void fields(auto& field) {
    field("axis", axis);
    field("merge", merge);
  }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  Traits traits() const { return scattering(merge); }
};

// The inverse of GatherPoints. Inputs: x, values of the shape that GatherPoints would return, and the indices.
struct ScatterPoints {
  static constexpr Family kFamily = Family::kScatter;
  Merge merge = Merge::kReplace;

  static constexpr std::string_view name() { return "scatter_points"; }
  void fields(auto& field) { field("merge", merge); }
  static Result<Types> infer(TypeList inputs);
  Status evaluate(Views inputs, Views outputs) const;
  Traits traits() const { return scattering(merge); }
};

// Returns the coordinates of each nonzero element as a row. It fails unless there are exactly `count` such elements.
struct NonZero {
  int64_t count = 0;

  static constexpr std::string_view name() { return "nonzero"; }
  void fields(auto& field) { field("count", count); }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
};

// Returns the number of nonzero elements, as an int64 scalar.
struct CountNonZero {
  static constexpr std::string_view name() { return "count_nonzero"; }
  void fields(auto& /*field*/) {}
  static Result<Types> infer(TypeList inputs);
  static Status evaluate(Views inputs, Views outputs);
};

void add_indexing(OpRegistry& registry);

}  // namespace dragonet::ops
