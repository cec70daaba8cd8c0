// The inner loops, which are compiled once for each instruction set and chosen at run time.
// Tensors are fp32 or 8-bit codes, and images are channels-last.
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
// The fewest channels of a depthwise loop, and the vector by which kernels estimate their work.
inline constexpr int64_t kMaxLanes = 8;

struct Clamp {
  float low = -__builtin_inff();
  float high = __builtin_inff();
};

// Memory that a loop fetches into the cache while it computes.
struct Upcoming {
  const void* start = nullptr;
  int64_t bytes = 0;
};

// The bytes of a core's second-level cache. Only what leaves results as they are may depend on it.
int64_t cache_bytes();

// A code in a tensor is stored plus this, since Arm's dot product takes signed bytes, and x86's unsigned ones.
#if defined(__aarch64__)
using StoredCode = int8_t;
inline constexpr int32_t kStoredCodeOffset = -128;
#else
using StoredCode = uint8_t;
inline constexpr int32_t kStoredCodeOffset = 0;
#endif

// Rows of floats or, if they have a scale, of StoredCodes that stand for (code - zero) * scale.
struct Rows {
  void* data = nullptr;
  int64_t stride = 0;
  float scale = 0;
  int32_t zero = 0;
};

// out = activation(in * scale + bias + residual), with a scale and a bias for each column.
struct Scaling {
  const float* scales = nullptr;  // Null for ones.
  const float* bias = nullptr;    // Null for zeros.
  Rows residual, out;
  const int64_t* out_rows = nullptr;  // If given, the row of the residual and of `out` that each row has.
  Clamp clamp;
  // If given, it follows the clamp.
  void (*activate)(const void* activation, float* values, int64_t count) = nullptr;
  const void* activation = nullptr;
  // A sum of codes is first less its row's zero times its column's total of weights, and times its row's scale.
  const float* totals = nullptr;
  const float* row_scales = nullptr;
  const int32_t* row_zeros = nullptr;
  bool encodings_differ = false;  // Otherwise the first row's scale and zero serve for all.
};

// Some rows and columns of a Scaling's result, and their inputs, which start with the first of those.
struct ScaledBlock {
  Rows in;  // With `totals`, they are 32-bit sums.
  int64_t row, rows, column, columns;
};
using ScalingLoop = void (*)(const Scaling& scaling, const ScaledBlock& block);

// out = clamp(a @ panels + bias + residual). A row of `a` is `segments` runs of `depth` floats.
struct Gemm {
  int64_t rows = 0, columns = 0, depth = 0, segments = 1;
  const void* a = nullptr;  // One segment to a row, `a_stride` elements apart; or:
  int64_t a_stride = 0;
  const void* const* gather = nullptr;  // The start of each run, [segments][rows].
  const void* panels = nullptr;
  // If given, the rows of `a` meet only these of a panel's `panel_segments`.
  const int64_t* chosen_segments = nullptr;
  int64_t panel_segments = 0;
  const float* bias = nullptr;
  const float* residual = nullptr;  // Laid out as `out`.
  float* out = nullptr;
  int64_t out_stride = 0;
  const int64_t* out_rows = nullptr;  // If given, the row of `out` that each row goes to.
  Clamp clamp;
  Upcoming upcoming;          // By default, the next panel.
  int64_t gather_offset = 0;  // Elements from each pointer of `gather` to its run.
};

// The same on codes, whose exact sums go through `results` in place of the bias, the residual, the clamp and `out`. The
// depth is a multiple of 4, a panel is [depth / 4][16][4] bytes, and a run may be read up to kCodeSlack codes past its
// end.
struct IntegerGemm : Gemm {
  int64_t panel_bytes = 0;
  Scaling results;  // Its totals are over the chosen segments, and its zeros are as `encode` would write them.
  ScalingLoop scale = nullptr;
  void* room =
      nullptr;  // For operands in another form: kCodeRoom bytes for each of depth, and of kCodeSlack a segment.
};
// Arm's products copy up to so many rows, beside one panel.
inline constexpr int64_t kPackedRows = 96;
#if defined(__aarch64__)
inline constexpr int64_t kCodeRoom = kPackedRows + kPanelWidth;
#else
inline constexpr int64_t kCodeRoom = 2 * kPanelWidth;
#endif
inline constexpr int64_t kCodeSlack = 8;

// 32 inputs as signed codes.
struct CodeBlock {
  int8_t codes[32];
  float scale;
  int16_t offsets[2];        // -8 times the sum of the first two codes of every four, and of the last two.
  int32_t total_offsets[2];  // -8 and -128 times the sum of all.
  int32_t negative_total;    // The sum of the negative codes' magnitudes. Only AVX2 has it.
};
// The most rows of a BlockGemm. Their codes stay in the second cache.
inline constexpr int64_t kMostBlockRows = 64;

// A Gemm whose `a` is CodeBlocks, [blocks][a_stride rows], on ops::QuantizedPanels, with each sum times its column's
// scale.
struct BlockGemm : Gemm {
  int64_t bits = 8, panel_bytes = 0;
  const float* scales = nullptr;  // These and the bias fill whole panels.
};

// A Gemm on fp16 rows and panels, whose residual and result are in fp16 too. Products are summed kHalfRun at a time,
// and then those sums, which rounds far less than one long sum does.
struct HalfGemm : Gemm {
  uint16_t* half_out = nullptr;
  const uint16_t* half_residual = nullptr;
};
inline constexpr int64_t kHalfRun = 64;

// One output row of a depthwise convolution in fp16, with at least 8 channels. Its kernel is a square of 3, 5 or 7, and
// its stride is 1 or 2.
struct HalfDepthwiseRow {
  const uint16_t* rows[7];  // Those under the window, with a row of zeros for the padding.
  int64_t in_width, size, stride, padding, channels;
  const uint16_t* weights;  // [channels / 8, rounded up][taps][8], where the last eight overlap those before.
  const float* bias;
  uint16_t* out;
  int64_t out_width, out_step;
  Clamp clamp;
};

// out = clamp(in + bias + residual), in fp32, with at most one of the residuals. `in` may start where `out` does.
struct HalfFinish {
  const uint16_t* in;
  const float* bias;
  const float* residual;
  const uint16_t* half_residual;
  float* out;
  int64_t count;
  Clamp clamp;
};

// out = a @ panels, modulo 2^32. A panel is [depth / 2][16][2].
struct PairGemm {
  int64_t rows, panel_count, depth;
  const int16_t* a;
  int64_t a_stride;
  const int16_t* panels;
  int32_t* out;
  int64_t out_stride;
};

// A number's code is the nearest count of steps from `least` to `most`, less `least`.
struct Grid {
  float inverse_scale, least, most;
};

inline constexpr int64_t kMaxDepthwiseWidth = 64;

// Some output pixels of a depthwise convolution of codes, counted through the whole batch. The weights are 8-bit
// panels whose depth runs over groups of four kernel rows, the kernel's columns, and the rows of a group.
struct IntegerDepthwise {
  struct Axis {
    int64_t in, out, kernel, stride, dilation, padding;
  };
  static constexpr int64_t kMostPixels = 64;

  // For the columns under kMostPixels pixels, at 256 bytes for each group of rows.
  int64_t room_bytes() const {
    return 256 * ((down.kernel + 3) / 4) * (kMostPixels * across.stride + across.kernel * across.dilation);
  }

  const StoredCode* images;  // They may be read up to 32 bytes past their end.
  Axis down, across;         // The stride across is 1 or 2.
  int64_t channels, first, last;
  const int8_t* panels;
  int64_t panel_bytes;
  void* room;
  Scaling results;
  ScalingLoop scale;
};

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
  int64_t pixels = 1, pixel_step = 0, out_step = 0;  // For several neighbouring results.
};

// The same for codes, with an average divided by `divisor`. Steps count codes. The largest codes keep their encoding.
struct CodePoolWindow {
  Rows in;  // Its stride goes from one result's window to the next.
  int64_t rows, row_step, columns, column_step, channels;
  bool max;
  float divisor;
  Rows out;
  int64_t pixels;
};

// Winograd's transforms, along one axis. Their numbers are floats, or else 16-bit codes with 32-bit sums. Each works on
// `lines` lines of pixels of `channels` numbers, and steps count those numbers.
struct WinogradInput {
  const void* const* pixels;  // [lines][points]
  int64_t lines, channels;
  void* out;  // With room for whole vectors.
  int64_t line_step, point_step;
};

// Transforms the sum of `rows` rows of taps, each times its factor. A tap is a run of `count` weights.
struct WinogradWeights {
  const void* taps;
  int64_t tap_step, row_step, rows;
  const int32_t* factors;
  int64_t count;  // A multiple of kPanelWidth.
  void* out;
  int64_t point_step;
};

struct WinogradOutput {
  const void* in;  // With room for whole vectors.
  int64_t in_line_step, in_point_step, lines, channels;
  void* out;
  int64_t line_step, pixel_step, pixels;
  // The rest is for the last axis, which has a bias, and writes floats.
  const float* bias = nullptr;
  const float* residual = nullptr;
  Clamp clamp;
  // A sum of codes is times `inverse`, shifted down, and times `scale` and its channel's.
  uint32_t inverse = 1;
  int shift = 0;
  float scale = 1;
  const float* scales = nullptr;
};

// F(size, taps): `size` outputs of a filter of `taps`, from size + taps - 1 products.
struct WinogradLine {
  int64_t size, taps;
  const int32_t* factors;  // [points][taps]: how each point weighs the taps.
  // How many times larger inputs and weights can get, and how many times too large sums of codes come out.
  int64_t input_gain, weight_gain, divisor;
  void (*input)(const WinogradInput& input);
  void (*weights)(const WinogradWeights& weights);
  void (*output)(const WinogradOutput& output);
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

// How numbers that loops widen to fp32 lie in memory.
enum class Stored { kFp32, kFp16, kBFloat, kByte };

// A product of a few rows of floats with `count` rows of a cache, each of `depth`, which are read as they are stored.
struct CacheProduct {
  Stored stored;
  const void* cache;
  int64_t count, depth, rows;
  float* vectors;  // [rows][depth]
  float* weights;  // [rows][count], `stride` apart.
  int64_t stride;
};

struct Exponentials {
  float peak, sum;
};

struct IntegerLoops {
  // With 2, a code is stored less its zero. With 1, it is stored plus `code_offset`, and sums are corrected after.
  int64_t code_bytes;
  int32_t code_offset;
  // Writes the byte at `shift` of each number's code.
  void (*encode)(const float* in, void* out, int64_t count, Grid grid, int shift);
  // With 2-byte codes only: the same from a tensor's codes.
  void (*widen_codes)(const StoredCode* in, int16_t* out, int64_t count, int32_t zero);
  void (*gemm)(const IntegerGemm& gemm);
  void (*depthwise)(const IntegerDepthwise& layer);
  // With 2-byte codes only: from `depth` of an 8-bit panel to a PairGemm's, and that product.
  void (*widen)(const int8_t* panel, int64_t depth, int16_t* pairs);
  void (*pair_gemm)(const PairGemm& gemm);
};

struct HalfLoops {
  void (*narrow)(const float* in, uint16_t* out, int64_t count);
  void (*widen)(const uint16_t* in, float* out, int64_t count);
  void (*finish)(const HalfFinish& row);
  void (*gemm)(const HalfGemm& gemm);
  void (*depthwise)(const HalfDepthwiseRow& row);
};

struct Isa {
  std::string_view name;
  void (*gemm)(const Gemm& gemm);
  int64_t tile_panels = 1;  // That product is quickest on a multiple of so many panels.
  const IntegerLoops* integers;
  const HalfLoops* halves;  // Null without fp16 arithmetic, or AVX2 to imitate it.
  // Blocks of 4-bit weights, as ops::QuantizedPanels has them, to 8-bit panels.
  void (*expand_nibbles)(const int8_t* blocks, int64_t count, int8_t* panel);
  void (*round_blocks)(const float* in, CodeBlock* out, int64_t blocks, int64_t out_stride);
  void (*block_gemm)(const BlockGemm& gemm);
  void (*round_to_grid)(const float* in, float* out, int64_t count, Grid grid, float scale);
  // They take in 0, and a NaN makes the upper one NaN.
  Clamp (*extremes)(const float* in, int64_t count);
  // The largest magnitude in each of `runs` runs of `length` floats. A NaN counts as an infinity.
  void (*peaks)(const float* in, int64_t runs, int64_t length, float* out);
  void (*depthwise)(const DepthwiseRow& row);
  std::span<const WinogradLine> float_lines, code_lines;
  void (*pool)(const PoolWindow& window);
  void (*pool_codes)(const CodePoolWindow& window);
  ScalingLoop scale;
  // out = the sum of rows[i] * weights[i].
  void (*blend)(const float* const* rows, const float* weights, int terms, float* out, int64_t count);
  // Null for a function with no loop.
  UnaryLoop (*unary)(std::string_view function);
  BinaryLoop (*binary)(std::string_view function);
  float (*sum)(const float* in, int64_t count);
  // Returns the largest input. `in` may be `out`.
  float (*softmax)(const float* in, float* out, int64_t count, bool logarithm);
  void (*normalize)(const NormRow& row);
  // Replaces each number with exp(scale * number - peak), where the peak is the largest such product.
  Exponentials (*exponentiate)(float* numbers, int64_t count, float scale);
  void (*widen)(Stored stored, const void* in, float* out, int64_t count);
  // weights = vectors @ cache^T, and vectors += weights @ cache. Neither takes kBFloat.
  void (*score)(const CacheProduct& product);
  void (*mix)(const CacheProduct& product);
  // out[c * out_stride + r] = in[r * in_stride + c].
  void (*transpose)(const float* in, int64_t in_stride, float* out, int64_t out_stride, int64_t rows, int64_t columns);
};

// Those that this processor runs, fastest first.
std::span<const Isa* const> supported_isas();

}  // namespace dragonet::cpu
