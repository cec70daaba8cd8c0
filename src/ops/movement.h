// Operators that only move elements, to positions that are known at compile time.
#pragma once

#include <optional>

#include "ops/op.h"

namespace dragonet::ops {

struct Reshape {
  Shape shape;

  static constexpr std::string_view name() { return "reshape"; }
  void fields(auto& field) { field("shape", shape); }
  Result<Types> infer(TypeList inputs) const;
  static Status evaluate(Views inputs, Views outputs);
  static Traits traits() { return rearranging(kFirstOperand); }
};

// The result's axis i is the input's axis order[i].
struct Transpose {
  Dims order;

  static constexpr std::string_view name() { return "transpose"; }
  void fields(auto& field) { field("order", order); }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  static Traits traits() { return rearranging(kFirstOperand); }
};

// Takes `length` elements along `axis`, from `start`, `step` apart. The step may be negative.
struct Slice {
  int64_t axis = 0, start = 0, length = 0, step = 1;

  static constexpr std::string_view name() { return "slice"; }
  void fields(auto& field) {
    field("axis", axis);
    field("start", start);
    field("length", length);
    field("step", step);
  }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  static Traits traits() { return picking(kFirstOperand); }
};

// The inverse of Slice: returns the first input with that slice replaced by the second input.
struct WriteSlice {
  int64_t axis = 0, start = 0, step = 1;

  static constexpr std::string_view name() { return "write_slice"; }
  void fields(auto& field) {
    field("axis", axis);
    field("start", start);
    field("step", step);
  }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  static Traits traits() { return picking(kAllOperands); }
};

// Broadcasts to `shape`.
struct Expand {
  Shape shape;

  static constexpr std::string_view name() { return "expand"; }
  void fields(auto& field) { field("shape", shape); }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  static Traits traits() { return rearranging(kFirstOperand); }
};

struct Concat {
  int64_t axis = 0;

  static constexpr std::string_view name() { return "concat"; }
  void fields(auto& field) { field("axis", axis); }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  static Traits traits() { return rearranging(kAllOperands); }
};

// Returns the axis that `axis` becomes in a reshape from `from` to `to`, or nothing if it is split or merged.
inline std::optional<int64_t> axis_after_reshape(const Shape& from, int64_t axis, const Shape& to) {
  for (int64_t other = 0; other < to.size(); ++other) {
    if (to[other] == from[axis] && AxisSplit(to, other).outer == AxisSplit(from, axis).outer) return other;
  }
  return std::nullopt;
}

enum class PadMode { kConstant, kReflect, kReplicate };

inline std::span<const std::string_view> names_of(PadMode /*tag*/) {
  static constexpr std::array<std::string_view, 3> kNames = {"constant", "reflect", "replicate"};
  return kNames;
}

// Adds before[i] and after[i] elements to each axis i.
struct Pad {
  Dims before, after;
  PadMode mode = PadMode::kConstant;
  double value = 0;

  static constexpr std::string_view name() { return "pad"; }
  void fields(auto& field) {
    field("before", before);
    field("after", after);
    field("mode", mode);
    field("value", value);
  }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  Traits traits() const {
    if (mode != PadMode::kConstant || value == 0) return rearranging(kFirstOperand);
    return {.moved = kFirstOperand, .spreads_infinity = kFirstOperand};
  }
  Interval bound(Intervals operands, TypeList /*inputs*/) const { return hull(operands[0], point(value)); }
};

void add_movement(OpRegistry& registry);

}  // namespace dragonet::ops
