// The arguments of the inner loops for matmuls, and of the loop that scales their results. See isa.h.
#pragma once

#include <cstdint>

namespace dragonet::cpu {

// Weights are stored as panels of 16 output channels, [depth][16], where `depth` is K, the reduction dimension. One row
// of a panel is a cache line, which is two AVX2 or four NEON vectors.
inline constexpr int64_t kPanelWidth = 16;
// A tile is the part of a result that is computed in registers. Its 6 x 16 accumulators take 12 of AVX2's 16 registers
// and 24 of NEON's 32, which leaves room for the operands.
inline constexpr int kTileRows = 6;

struct Clamp {
  float low = -__builtin_inff();
  float high = __builtin_inff();
};

// Memory that a loop prefetches while it computes.
struct Upcoming {
  const void* start = nullptr;
  int64_t bytes = 0;
};

// A quantized value from 0 to 255 is stored plus this offset, because Arm's dot product takes signed bytes, and x86's
// unsigned bytes.
#if defined(__aarch64__)
using QuantizedByte = int8_t;
inline constexpr int32_t kQuantizedByteOffset = -128;
#else
using QuantizedByte = uint8_t;
inline constexpr int32_t kQuantizedByteOffset = 0;
#endif

// Rows of floats if `scale` is 0. Otherwise they are QuantizedBytes, and a value q stands for (q - zero) * scale.
struct Rows {
  void* data = nullptr;
  int64_t stride = 0;
  float scale = 0;
  int32_t zero = 0;
};

// Describes out = activation(in * scale + bias + residual), with a scale and a bias for each column. The input and the
// output may each be floats or quantized.
struct Scaling {
  const float* scales = nullptr;  // Null means that all are 1.
  const float* bias = nullptr;    // Null means that all are 0.
  Rows residual, out;
  const int64_t* out_rows = nullptr;  // If not null, maps each row to its row in `residual` and `out`.
  Clamp clamp;
  // If not null, this function is applied after the clamp.
  void (*activate)(const void* activation, float* values, int64_t count) = nullptr;
  const void* activation = nullptr;
  // These are for int32 accumulators, which first become (accumulator - row_zero * total) * row_scale. `totals` holds
  // the sum of each column's weights, and the others hold each input row's scale and zero point.
  const float* totals = nullptr;
  const float* row_scales = nullptr;
  const int32_t* row_zeros = nullptr;
  bool encodings_differ = false;  // If false, all rows use the first row's scale and zero point.
};

// A block of rows and columns of a Scaling's result. `in` points at the block's first input.
struct ScaledBlock {
  Rows in;  // If the Scaling has `totals`, these are int32 accumulators.
  int64_t row, rows, column, columns;
};
using ScalingLoop = void (*)(const Scaling& scaling, const ScaledBlock& block);

// Describes out = clamp(a @ panels + bias + residual). A row of `a` consists of `segments` contiguous runs of `depth`
// floats. A convolution has one segment for each tap. The rows come either from `a` or from `gather`.
struct Gemm {
  int64_t rows = 0, columns = 0, depth = 0, segments = 1;
  const void* a = nullptr;  // Rows of one segment each, `a_stride` elements apart.
  int64_t a_stride = 0;
  const void* const* gather = nullptr;  // Pointers to the start of each run, [segments][rows].
  const void* panels = nullptr;
  // If not null, a panel has `panel_segments` segments, and only those listed here are multiplied.
  const int64_t* chosen_segments = nullptr;
  int64_t panel_segments = 0;
  const float* bias = nullptr;
  const float* residual = nullptr;  // It has the same layout as `out`.
  float* out = nullptr;
  int64_t out_stride = 0;
  const int64_t* out_rows = nullptr;  // If not null, maps each row to its row in `out`.
  Clamp clamp;
  Upcoming upcoming;          // By default, the loop prefetches the next panel.
  int64_t gather_offset = 0;  // This many elements are added to each pointer in `gather`.
};

// A Gemm on quantized operands. Its exact int32 accumulators go through `results`, which replaces the bias, the
// residual, the clamp and `out`. The depth is a multiple of 4, and a panel is [depth / 4][16][4] bytes. The loop may
// read up to kOverread operands past the end of a run.
struct IntegerGemm : Gemm {
  int64_t panel_bytes = 0;
  // Its totals cover only the chosen segments, and its zero points are in the form that IntegerLoops::quantize writes.
  Scaling results;
  ScalingLoop scale = nullptr;
  // Holds repacked operands. It needs kRepackBytes * (the total depth + kOverread * segments) bytes.
  void* buffer = nullptr;
};
// Arm's integer matmuls repack up to this many rows at a time, and one panel.
inline constexpr int64_t kPackedRows = 96;
#if defined(__aarch64__)
inline constexpr int64_t kRepackBytes = kPackedRows + kPanelWidth;
#else
inline constexpr int64_t kRepackBytes = 2 * kPanelWidth;
#endif
// An integer matmul may read this many operands past the end of a run.
inline constexpr int64_t kOverread = 8;

// A block of 32 inputs, quantized symmetrically to int8. The offsets correct for weights that are multiplied unsigned.
struct QuantizedBlock {
  int8_t values[32];
  float scale;
  int16_t offsets[2];        // -8 times the sum of the first two values of every four, and of the last two.
  int32_t total_offsets[2];  // -8 and -128 times the sum of all values.
  int32_t negative_total;    // The sum of the negative values' magnitudes. Only AVX2 fills it in.
};
// A BlockGemm has at most this many rows, so that its quantized inputs stay in the L2 cache.
inline constexpr int64_t kMostBlockRows = 64;

// A Gemm whose `a` is QuantizedBlocks, [blocks][a_stride rows], and whose panels are ops::QuantizedPanels. Each result
// is multiplied by its column's scale.
struct BlockGemm : Gemm {
  int64_t bits = 8, panel_bytes = 0;
  const float* scales = nullptr;  // The scales and the bias are padded to whole panels.
};

// A Gemm whose rows, panels, residual and result are all fp16. It sums kHalfRun terms at a time, and then adds up those
// partial sums, which loses far less precision than one long sum.
struct HalfGemm : Gemm {
  uint16_t* half_out = nullptr;
  const uint16_t* half_residual = nullptr;
};
inline constexpr int64_t kHalfRun = 64;

// Describes out = a @ panels on int16 operands, modulo 2^32. A panel is [depth / 2][16][2].
struct PairGemm {
  int64_t rows, panel_count, depth;
  const int16_t* a;
  int64_t a_stride;
  const int16_t* panels;
  int32_t* out;
  int64_t out_stride;
};

}  // namespace dragonet::cpu
