// What linears and convolutions on integer codes share. A task multiplies a block of rows of codes, and leaves floats.
#pragma once

#include "backends/cpu/kernels/blocking.h"
#include "ops/quantized.h"

namespace dragonet::cpu {

Grid grid_of(const Encoding& encoding);
// The given one or, if that is chosen in each call, the one that spans `x`.
Encoding encoding_for(const Isa& isa, const Encoding& given, const float* x, int64_t count);

// A 16-bit code is multiplied a byte at a time: first the low plane, and then the high one, which counts 256 times as
// much.
struct Plane {
  int shift;

  // As it is stored.
  int32_t zero(const Isa& isa, const Encoding& encoding) const {
    return isa.integers->code_bytes == 2
               ? 0
               : static_cast<int32_t>((encoding.zero >> shift) & 0xff) + isa.integers->code_offset;
  }
};

class IntegerProduct {
 public:
  // `layout` is that of the panels that it will be given, whose depth is in `segments` runs.
  IntegerProduct(const KernelRequest& request, const ops::IntegerLinear& op, const ops::CodePanels& layout,
                 int64_t segments, int64_t& scratch_bytes);

  // The block's, but for its rows. `first_row` is where in the result the rows are counted from.
  IntegerGemm part(const KernelCall& call, const void* panels, const Blocking::Block& block,
                   int64_t first_row = 0) const;

  // For each plane, `aim(gemm, plane, set_encoding)` gives the product its rows, and calls `set_encoding(row,
  // encoding)` for each in turn, or for the first alone.
  void run(IntegerGemm gemm, const KernelCall& call, int worker, const auto& aim) const {
    std::array<float, Blocking::kMaxRows> scales;
    std::array<int32_t, Blocking::kMaxRows> zeros;
    gemm.row_scales = scales.data();
    gemm.row_zeros = zeros.data();
    gemm.room = room_.in(call, worker);
    for (Plane plane{0}; plane.shift < bits_; plane.shift += 8) {
      aim(gemm, plane, [&](int64_t row, const Encoding& encoding) {
        gemm.encodings_differ = row > 0;
        scales[row] = static_cast<float>(encoding.scale * (1 << plane.shift));
        zeros[row] = plane.zero(*isa_, encoding);
      });
      gemm.depth = round_up(gemm.depth, 4);
      if (plane.shift + 8 == bits_) gemm.clamp = epilogue_.clamp();
      multiply(gemm, expanded_.in(call, worker));
      gemm.bias = nullptr;
      gemm.residual = gemm.out;
    }
    epilogue_.finish(gemm);
  }

 private:
  void multiply(const IntegerGemm& whole, int8_t* expanded) const;

  const Isa* isa_;
  ops::CodePanels layout_;
  int64_t bits_;
  Epilogue epilogue_;
  Scratch<int8_t> room_, expanded_;
};

}  // namespace dragonet::cpu
