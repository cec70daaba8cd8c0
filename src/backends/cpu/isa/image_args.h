// The arguments of the inner loops for depthwise convolution, pooling and Winograd's transforms. See isa.h.
#pragma once

#include <cstdint>

#include "backends/cpu/isa/gemm_args.h"

namespace dragonet::cpu {

// A depthwise loop needs at least this many channels. Kernels also estimate their work in vectors of this width.
inline constexpr int64_t kMaxLanes = 8;
// The fp32 depthwise loop handles kernels up to this wide.
inline constexpr int64_t kMaxDepthwiseWidth = 64;

// The output pixels from `first` up to `last` of a quantized depthwise convolution, counted through the whole batch.
// The weights are 8-bit panels, laid out as ops::IntegerDepthwise describes.
struct IntegerDepthwise {
  struct Axis {
    int64_t in, out, kernel, stride, dilation, padding;
  };
  static constexpr int64_t kMostPixels = 64;

  // Returns the size of `buffer`, which holds the input columns under kMostPixels outputs. Each column takes 256 bytes
  // for each group of four kernel rows.
  int64_t buffer_bytes() const {
    return 256 * ((down.kernel + 3) / 4) * (kMostPixels * across.stride + across.kernel * across.dilation);
  }

  const QuantizedByte* images;  // The loop may read up to 32 bytes past their end.
  Axis down, across;            // The horizontal stride must be 1 or 2.
  int64_t channels, first, last;
  const int8_t* panels;
  int64_t panel_bytes;
  void* buffer;
  Scaling results;
  ScalingLoop scale;
};

// One output row of a depthwise convolution with at least kMaxLanes channels.
struct DepthwiseRow {
  const float* in;  // The first input row under the window.
  int64_t in_row_stride, in_width;
  const float* weights;  // [kernel_rows][kernel_width][channels], from that row on.
  int64_t kernel_rows, kernel_width, stride, dilation, padding, channels;
  const float* bias;
  float* out;
  int64_t out_width;
  Clamp clamp;
};

// One output row of a depthwise convolution in fp16, with at least 8 channels. Its kernel is a square of 3, 5 or 7, and
// its stride is 1 or 2.
struct HalfDepthwiseRow {
  const uint16_t* rows[7];  // The input rows under the window. Padding is a row of zeros.
  int64_t in_width, size, stride, padding, channels;
  // [channels / 8, rounded up][taps][8]. The last eight channels may overlap the eight before.
  const uint16_t* weights;
  const float* bias;
  uint16_t* out;
  int64_t out_width, out_stride;
  Clamp clamp;
};

// Describes the maximum, or the sum times `scale`, of a rectangle of pixels, for each channel.
struct PoolWindow {
  const float* in;
  int64_t rows, row_stride, columns, column_stride, channels;
  bool max;
  float scale;
  float* out;
  int64_t pixels = 1, pixel_stride = 0, out_stride = 0;  // These repeat the window for neighbouring outputs.
};

// A PoolWindow on a quantized image. Strides count bytes. An average is divided by `divisor`, and a maximum keeps the
// input's encoding.
struct QuantizedPoolWindow {
  Rows in;  // Its stride is the distance from one output's window to the next.
  int64_t rows, row_stride, columns, column_stride, channels;
  bool max;
  float divisor;
  Rows out;
  int64_t pixels;
};

// The next three structs describe Winograd's transforms along one axis. The numbers are floats, or int16 with int32
// accumulators. A transform handles `lines` lines of pixels, each pixel has `channels` numbers, and strides count
// numbers.
struct WinogradInput {
  const void* const* pixels;  // [lines][points]
  int64_t lines, channels;
  void* out;  // It must be padded to whole vectors.
  int64_t line_stride, point_stride;
};

// Describes the transform of a weighted sum of `rows` kernel rows, with one of `factors` for each. Each tap is a run of
// `count` weights.
struct WinogradWeights {
  const void* taps;
  int64_t tap_stride, row_stride, rows;
  const int32_t* factors;
  int64_t count;  // A multiple of kPanelWidth.
  void* out;
  int64_t point_stride;
};

struct WinogradOutput {
  const void* in;  // It must be padded to whole vectors.
  int64_t in_line_stride, in_point_stride, lines, channels;
  void* out;
  int64_t line_stride, pixel_stride, pixels;
  // The remaining members are only for the last axis, whose transform adds the bias and writes floats.
  const float* bias = nullptr;
  const float* residual = nullptr;
  Clamp clamp;
  // An int32 accumulator is divided exactly by the transform's divisor: it is multiplied by `inverse`, the divisor's
  // odd part's inverse modulo 2^32, and shifted right. It is then multiplied by `scale` and by its channel's scale.
  uint32_t inverse = 1;
  int shift = 0;
  float scale = 1;
  const float* scales = nullptr;
};

// The 1-D transform F(size, taps), which computes `size` outputs of a filter with size + taps - 1 multiplications.
struct WinogradLine {
  int64_t size, taps;
  const int32_t* factors;  // [points][taps]: the weight of each tap in each point.
  // The gains are the largest factors by which the transforms enlarge inputs and weights. Integer results come out
  // `divisor` times too large.
  int64_t input_gain, weight_gain, divisor;
  void (*input)(const WinogradInput& input);
  void (*weights)(const WinogradWeights& weights);
  void (*output)(const WinogradOutput& output);
};

}  // namespace dragonet::cpu
