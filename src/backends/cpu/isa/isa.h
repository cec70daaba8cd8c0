// The inner loops, which are compiled once for each instruction set and chosen at run time.
// Tensors are fp32, and images are channels-last.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace dragonet::cpu {

// Weights are stored as panels of 16 output channels, [depth][16]: a cache line per step, two AVX2 or four NEON
// vectors.
inline constexpr int64_t kPanelWidth = 16;
// A tile of 6 x 16 sums takes 12 of AVX2's 16 registers and 24 of NEON's 32, which leaves room for the operands.
inline constexpr int kTileRows = 6;
// The widest vector of any loop but the product.
inline constexpr int64_t kMaxLanes = 8;

struct Clamp {
  float low = -__builtin_inff();
  float high = __builtin_inff();
};

// out = clamp(a @ panels + bias + residual). A row of `a` is `segments` runs of `depth` floats.
struct Gemm {
  int64_t rows = 0, columns = 0, depth = 0, segments = 1;
  const float* a = nullptr;  // One segment to a row, `a_stride` apart; or:
  int64_t a_stride = 0;
  const float* const* gather = nullptr;  // The start of each run, [segments][rows].
  const float* panels = nullptr;
  // If given, the rows of `a` meet only these of a panel's `panel_segments`.
  const int64_t* chosen_segments = nullptr;
  int64_t panel_segments = 0;
  const float* bias = nullptr;
  const float* residual = nullptr;  // Laid out as `out`.
  float* out = nullptr;
  int64_t out_stride = 0;
  Clamp clamp;
};

// out = clamp(((a - row_zeros) @ panels) * row_scales * scales + bias + residual), on 8-bit codes.
struct IntegerGemm {
  int64_t rows = 0, columns = 0, depth = 0;  // The depth is a multiple of 8.
  const void* a = nullptr;                   // As `arrange_codes` left them.
  const float* row_scales = nullptr;
  const int32_t* row_zeros = nullptr;
  const int8_t* panels = nullptr;  // Each [depth / 4][16][4].
  // These three fill whole panels. `totals` are the sums of each column's weights.
  const float* scales = nullptr;
  const float* bias = nullptr;
  const float* totals = nullptr;
  const float* residual = nullptr;
  float* out = nullptr;
  int64_t out_stride = 0;
  Clamp clamp;
};

// A number's code is the nearest count of steps from `least` to `most`, less `least`.
struct Grid {
  float inverse_scale, least, most;
};

inline constexpr int64_t kMaxDepthwiseWidth = 64;

// One output row of a depthwise convolution with at least kMaxLanes channels.
struct DepthwiseRow {
  const float* in;  // The first input row under the window.
  int64_t in_row_step, in_width;
  const float* weights;  // [kernel_rows][kernel_width][channels], from that row on.
  int64_t kernel_rows, kernel_width, stride, dilation, padding, channels;
  const float* bias;
  float* out;
  int64_t out_width;
  Clamp clamp;
};

// The largest, or the sum times `scale`, of a rectangle of pixels, for each channel.
struct PoolWindow {
  const float* in;
  int64_t rows, row_step, columns, column_step, channels;
  bool max;
  float scale;
  float* out;
};

// One tile of Winograd's F(m x m, 3 x 3), between its pixels and its (m + 2)^2 transformed values.
struct WinogradTile {
  int64_t channels;
  float* transformed;  // A run of `channels` for each value, `transformed_step` apart, with room for whole vectors.
  int64_t transformed_step;
  const float* const* in;  // For the input transform: the (m + 2)^2 pixels.
  float* out;              // For the output transform: the first pixel, of which `rows` x `columns` exist.
  int64_t out_row_step, rows, columns;
  const float* bias;
  const float* residual;
  Clamp clamp;
};

struct WinogradLoops {
  // Transforms 9 rows of a panel, `tap_step` apart, into (m + 2)^2 rows, `out_step` apart.
  void (*weights)(const float* taps, int64_t tap_step, float* out, int64_t out_step);
  void (*input)(const WinogradTile& tile);
  void (*output)(const WinogradTile& tile);
};

// `in` may be `out`.
using UnaryLoop = void (*)(const float* in, float* out, int64_t count, float alpha, float beta);

// An operand whose step is 0 is one number; otherwise its step is 1.
struct BinaryRow {
  const float* a;
  const float* b;
  int64_t a_step, b_step;
  float* out;
  int64_t count;
  Clamp clamp;
};
using BinaryLoop = void (*)(const BinaryRow& row);

struct NormRow {
  const float* in;
  const float* weight;
  const float* bias;
  float* out;
  int64_t count;
  float epsilon;
  bool centred;
};

struct Isa {
  std::string_view name;
  void (*gemm)(const Gemm& gemm);
  // Puts rows of codes into the form that `integer_gemm` reads, in place or in `room`, and returns where.
  const void* (*arrange_codes)(int8_t* codes, int64_t count, int16_t* room);
  void (*integer_gemm)(const IntegerGemm& gemm);
  // Blocks of 4-bit weights, as ops::CodePanels has them, to 8-bit panels.
  void (*expand_nibbles)(const int8_t* blocks, int64_t count, int8_t* panel);
  // The byte at `shift` of each code, less 128.
  void (*encode)(const float* in, int8_t* out, int64_t count, Grid grid, int shift);
  void (*round_to_grid)(const float* in, float* out, int64_t count, Grid grid, float scale);
  // They take in 0, and a NaN makes the upper one NaN.
  Clamp (*extremes)(const float* in, int64_t count);
  void (*depthwise)(const DepthwiseRow& row);
  WinogradLoops winograd2, winograd4;
  void (*pool)(const PoolWindow& window);
  // out = the sum of rows[i] * weights[i].
  void (*blend)(const float* const* rows, const float* weights, int terms, float* out, int64_t count);
  // Null for a function with no loop.
  UnaryLoop (*unary)(std::string_view function);
  BinaryLoop (*binary)(std::string_view function);
  float (*sum)(const float* in, int64_t count);
  // Returns the largest input. `in` may be `out`.
  float (*softmax)(const float* in, float* out, int64_t count, bool logarithm);
  void (*normalize)(const NormRow& row);
  // out[c * out_stride + r] = in[r * in_stride + c].
  void (*transpose)(const float* in, int64_t in_stride, float* out, int64_t out_stride, int64_t rows, int64_t columns);
};

// Those that this processor runs, fastest first.
std::span<const Isa* const> supported_isas();

}  // namespace dragonet::cpu
