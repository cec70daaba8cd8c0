// The table of inner loops, which are compiled once for each instruction set and chosen at run time. Tensors are fp32
// or quantized to 8 bits, and images are channels-last. The loops' arguments are in gemm_args.h and image_args.h.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "backends/cpu/isa/gemm_args.h"
#include "backends/cpu/isa/image_args.h"

namespace dragonet::cpu {

// Returns the size of a core's L2 cache. It may steer only choices that do not change any result.
int64_t cache_bytes();

// An Encoding as the loops use it: x is quantized to clamp(round(x * inverse_scale), least, most) - least. So `least`
// is minus the zero point.
struct Grid {
  float inverse_scale, least, most;
};

// Describes out = clamp(in + bias + residual), computed in fp32. At most one of the two residuals is given. `in` may
// start at the same address as `out`.
struct HalfFinish {
  const uint16_t* in;
  const float* bias;
  const float* residual;
  const uint16_t* half_residual;
  float* out;
  int64_t count;
  Clamp clamp;
};

// `in` may be the same as `out`.
using UnaryLoop = void (*)(const float* in, float* out, int64_t count, float alpha, float beta);

// Each stride is 1, or 0 for an operand that is a broadcast scalar.
struct BinaryRow {
  const float* a;
  const float* b;
  int64_t a_stride, b_stride;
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

// The formats in which a cache can be stored. The loops widen them to fp32.
enum class Stored { kFp32, kFp16, kBFloat, kByte };

// Describes a matmul of a few rows of floats with `count` rows of an attention cache, each `depth` long. The cache is
// read in its stored format.
struct CacheMatmul {
  Stored stored;
  const void* cache;
  int64_t count, depth, rows;
  float* vectors;  // [rows][depth]
  float* weights;  // [rows][count], with rows `stride` apart.
  int64_t stride;
};

struct Exponentials {
  float peak, sum;
};

struct IntegerLoops {
  // The size of the matmul's input operands. A 2-byte operand is the quantized value minus its zero point. A 1-byte
  // operand is the quantized value plus `operand_offset`, and the accumulators are corrected afterwards.
  int64_t operand_bytes;
  int32_t operand_offset;
  // Quantizes floats, and writes the byte at bit `shift` of each quantized value as an operand.
  void (*quantize)(const float* in, void* out, int64_t count, Grid grid, int shift);
  // Converts a quantized tensor's values to 2-byte operands. Null if operands have 1 byte.
  void (*widen_quantized)(const QuantizedByte* in, int16_t* out, int64_t count, int32_t zero);
  void (*gemm)(const IntegerGemm& gemm);
  void (*depthwise)(const IntegerDepthwise& layer);
  // `widen` converts `depth` rows of an 8-bit panel to a PairGemm's panel. Both loops are null if operands have 1 byte.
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
  int64_t tile_panels = 1;  // `gemm` is fastest on a multiple of this many panels.
  const IntegerLoops* integers;
  const HalfLoops* half_loops;  // Null unless the processor has fp16 arithmetic, or AVX2 to emulate it.
  // Converts blocks of 4-bit weights (see ops::QuantizedPanels) to 8-bit panels.
  void (*expand_nibbles)(const int8_t* blocks, int64_t count, int8_t* panel);
  void (*quantize_blocks)(const float* in, QuantizedBlock* out, int64_t blocks, int64_t out_stride);
  void (*block_gemm)(const BlockGemm& gemm);
  void (*fake_quantize)(const float* in, float* out, int64_t count, Grid grid, float scale);
  // Returns the smallest and the largest input, extended to include 0. A NaN makes the upper end NaN.
  Clamp (*extremes)(const float* in, int64_t count);
  // Writes the largest magnitude in each of `runs` runs of `length` floats. A NaN counts as an infinity.
  void (*peaks)(const float* in, int64_t runs, int64_t length, float* out);
  void (*depthwise)(const DepthwiseRow& row);
  std::span<const WinogradLine> float_lines, integer_lines;
  void (*pool)(const PoolWindow& window);
  void (*pool_quantized)(const QuantizedPoolWindow& window);
  ScalingLoop scale;
  // Computes out = the sum of rows[i] * weights[i].
  void (*blend)(const float* const* rows, const float* weights, int terms, float* out, int64_t count);
  // These return the loop for a function's name, or null if the function has none.
  UnaryLoop (*unary)(std::string_view function);
  BinaryLoop (*binary)(std::string_view function);
  float (*sum)(const float* in, int64_t count);
  // Returns the largest input. `in` may be the same as `out`.
  float (*softmax)(const float* in, float* out, int64_t count, bool logarithm);
  void (*normalize)(const NormRow& row);
  // Replaces each x with exp(scale * x - peak), where `peak` is the largest scale * x. Returns the peak and the sum.
  Exponentials (*exponentiate)(float* numbers, int64_t count, float scale);
  void (*widen)(Stored stored, const void* in, float* out, int64_t count);
  // `score` computes weights = vectors @ cache^T, and `mix` vectors += weights @ cache. Neither supports kBFloat.
  void (*score)(const CacheMatmul& matmul);
  void (*mix)(const CacheMatmul& matmul);
  // Computes out[c * out_stride + r] = in[r * in_stride + c].
  void (*transpose)(const float* in, int64_t in_stride, float* out, int64_t out_stride, int64_t rows, int64_t columns);
};

// Returns the instruction sets that this processor supports, fastest first.
std::span<const Isa* const> supported_isas();

}  // namespace dragonet::cpu
