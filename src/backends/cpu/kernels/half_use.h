#pragma once

#include <cstddef>
#include <cstdint>

namespace dragonet::cpu {

// How a step on fp32 tensors uses fp16. A processor without fp16 ignores it in every step, and so does a fallback.
struct HalfUse {
  bool computes = false;
  int64_t inputs = 0;   // A bit for each input whose slot holds fp16.
  bool result = false;  // It leaves its result so.

  bool reads(size_t input) const { return ((inputs >> input) & 1) != 0; }

  void fields(auto& field) {
    field("computes", computes);
    field("inputs", inputs);
    field("result", result);
  }
  bool operator==(const HalfUse&) const = default;
};

}  // namespace dragonet::cpu
