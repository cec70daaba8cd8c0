// What linears and convolutions on integer codes share. A task multiplies a block of rows of codes, and scales the
// sums.
#pragma once

#include "backends/cpu/kernels/blocking.h"
#include "ops/quantized.h"

namespace dragonet::cpu {

Grid grid_of(const Encoding& encoding);
// The given one or, if that is chosen in each call, the one that spans `count` of the input's floats.
Encoding encoding_for(const Isa& isa, const Encoding& given, const TensorView& input, int64_t first, int64_t count);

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

// Writes `count` of the input's elements, from `first`, as the integer loops take their codes.
void load_codes(const Isa& isa, const TensorView& input, int64_t first, int64_t count, const Encoding& encoding,
                Plane plane, std::byte* out);
// Whether those loops can read the input where it is.
bool has_readable_codes(const KernelRequest& request);

// What becomes of an integer layer's sums.
class LayerResults {
 public:
  LayerResults(const KernelRequest& request, const ops::IntegerLinear& op, const ops::QuantizedPanels& layout);

  // Counts rows from `row`, and columns from `column` of a group. It leaves the rows' encodings to the caller.
  Scaling from(const KernelCall& call, int64_t row, int64_t group, int64_t column) const;

 private:
  ops::QuantizedPanels layout_;
  Encoding output_, residual_;
  int64_t out_stride_;
  Epilogue epilogue_;
};

class IntegerProduct {
 public:
  // `layout` is that of the panels that it will be given, whose depth is in `segments` runs.
  IntegerProduct(const KernelRequest& request, const ops::IntegerLinear& op, const ops::QuantizedPanels& layout,
                 int64_t segments, int64_t& scratch_bytes);

  // The block's, but for its rows. `first_row` is where in the result the rows are counted from.
  IntegerGemm part(const KernelCall& call, const void* panels, const Blocking::Block& block,
                   int64_t first_row = 0) const;

  // For each plane, `aim(gemm, plane, set_encoding)` gives the product its rows, and calls `set_encoding(row,
  // encoding)` for each in turn, or for the first alone.
  void run(IntegerGemm gemm, const KernelCall& call, int worker, const auto& aim) const {
    std::array<float, Blocking::kMaxRows> scales;
    std::array<int32_t, Blocking::kMaxRows> zeros;
    gemm.results.row_scales = scales.data();
    gemm.results.row_zeros = zeros.data();
    gemm.room = room_.in(call, worker);
    for (Plane plane{0}; plane.shift < bits_; plane.shift += 8) {
      aim(gemm, plane, [&](int64_t row, const Encoding& encoding) {
        gemm.results.encodings_differ = row > 0;
        scales[row] = static_cast<float>(encoding.scale * (1 << plane.shift));
        zeros[row] = plane.zero(*isa_, encoding);
      });
      gemm.depth = round_up(gemm.depth, 4);
      gemm.results.out_rows = gemm.out_rows;
      multiply(gemm, plane.shift + 8 == bits_, expanded_.in(call, worker));
      gemm.results.bias = nullptr;
      gemm.results.residual = gemm.results.out;
    }
  }

 private:
  void multiply(IntegerGemm gemm, bool is_last_plane, int8_t* expanded) const;

  const Isa* isa_;
  ops::QuantizedPanels layout_;
  int64_t bits_;
  LayerResults results_;
  Scratch<int8_t> room_, expanded_;
};

}  // namespace dragonet::cpu
