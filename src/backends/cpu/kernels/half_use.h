#pragma once

#include <cstddef>
#include <cstdint>

namespace dragonet::cpu {

// Says how a step on fp32 tensors uses fp16. A processor without fp16 ignores this in every step, and so does the
// fallback after an overflow.
struct HalfUse {
  bool computes = false;  // The step computes in fp16.
  int64_t inputs = 0;     // Has a bit for each input whose slot holds fp16.
  bool result = false;    // The step leaves its result in fp16.

  bool reads(size_t input) const { return ((inputs >> input) & 1) != 0; }

  void fields(auto& field) {
    field("computes", computes);
    field("inputs", inputs);
    field("result", result);
  }
  bool operator==(const HalfUse&) const = default;
};

}  // namespace dragonet::cpu
