// Helpers that integer linear layers and convolutions share. A task multiplies a block of quantized rows, and scales
// the accumulators.
#pragma once

#include "backends/cpu/kernels/blocking.h"
#include "ops/quantized.h"

namespace dragonet::cpu {

Grid grid_of(const Encoding& encoding);
// Returns `given` if it is fixed, and otherwise the encoding that spans `count` of the input's floats, from `first` on.
Encoding encoding_for(const Isa& isa, const Encoding& given, const TensorView& input, int64_t first, int64_t count);

// One byte of each quantized input. A 16-bit input is multiplied a byte at a time: first the low plane, and then the
// high plane, whose scale is 256 times as large.
struct Plane {
  int shift;

  // Returns this plane's zero point, as an operand.
  int32_t zero(const Isa& isa, const Encoding& encoding) const {
    return isa.integers->operand_bytes == 2
               ? 0
               : static_cast<int32_t>((encoding.zero >> shift) & 0xff) + isa.integers->operand_offset;
  }
};

// Converts `count` of the input's elements, from `first` on, to operands for the integer loops.
void load_operands(const Isa& isa, const TensorView& input, int64_t first, int64_t count, const Encoding& encoding,
                   Plane plane, std::byte* out);
// Returns whether the integer loops can read the input without converting it.
bool reads_input_in_place(const KernelRequest& request);

// Builds the Scaling that turns an integer layer's accumulators into its results.
class LayerResults {
 public:
  LayerResults(const KernelRequest& request, const ops::IntegerLinear& op, const ops::QuantizedPanels& layout);

  // Returns the Scaling whose first element is at `row`, and at `column` of `group`. The caller sets the rows'
  // encodings.
  Scaling from(const KernelCall& call, int64_t row, int64_t group, int64_t column) const;

 private:
  ops::QuantizedPanels layout_;
  Encoding output_, residual_;
  int64_t out_stride_;
  Epilogue epilogue_;
};

// The matmul of an integer layer, with 4-bit or 8-bit weights and 8-bit or 16-bit inputs.
class IntegerMatmul {
 public:
  // `layout` describes the panels that `part` will be given, whose depth consists of `segments` runs.
  IntegerMatmul(const KernelRequest& request, const ops::IntegerLinear& op, const ops::QuantizedPanels& layout,
                int64_t segments, int64_t& scratch_bytes);

  // Returns the Gemm for a block, without its input rows. The block's rows count from `first_row` of the result.
  IntegerGemm part(const KernelCall& call, const void* panels, const Blocking::Block& block,
                   int64_t first_row = 0) const;

  // Runs the Gemm once for each plane. `bind_rows(gemm, plane, set_encoding)` must set the input rows, and call
  // `set_encoding(row, encoding)` either for each row in turn, or just for row 0 if all share an encoding.
  void run(IntegerGemm gemm, const KernelCall& call, int worker, const auto& bind_rows) const {
    std::array<float, Blocking::kMaxRows> scales;
    std::array<int32_t, Blocking::kMaxRows> zeros;
    gemm.results.row_scales = scales.data();
    gemm.results.row_zeros = zeros.data();
    gemm.buffer = buffer_.in(call, worker);
    for (Plane plane{0}; plane.shift < bits_; plane.shift += 8) {
      bind_rows(gemm, plane, [&](int64_t row, const Encoding& encoding) {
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
  Scratch<int8_t> buffer_, expanded_;
};

}  // namespace dragonet::cpu
