// Declares the entries of one instruction set's table. isa.h says what each does.
#pragma once

#include "backends/cpu/isa/vector.h"

namespace dragonet::cpu::DGN_ISA {

void gemm(const Gemm& gemm);
extern const IntegerLoops kIntegerLoops;
void multiply_packed(const IntegerGemm& gemm);
void expand_nibbles(const int8_t* blocks, int64_t count, int8_t* panel);
void integer_depthwise(const IntegerDepthwise& layer);
void quantize_blocks(const float* in, QuantizedBlock* out, int64_t blocks, int64_t out_stride);
void block_gemm(const BlockGemm& gemm);
void fake_quantize(const float* in, float* out, int64_t count, Grid grid, float scale);
Clamp extremes(const float* in, int64_t count);
void peaks(const float* in, int64_t runs, int64_t length, float* out);
void depthwise(const DepthwiseRow& row);
extern const WinogradLine kFloatLines[5];
extern const WinogradLine kIntegerLines[3];
void pool(const PoolWindow& window);
void pool_quantized(const QuantizedPoolWindow& window);
void scale(const Scaling& scaling, const ScaledBlock& block);
void blend(const float* const* rows, const float* weights, int terms, float* out, int64_t count);
UnaryLoop unary(std::string_view function);
BinaryLoop binary(std::string_view function);
float sum(const float* in, int64_t count);
float softmax(const float* in, float* out, int64_t count, bool logarithm);
void normalize(const NormRow& row);
Exponentials exponentiate(float* numbers, int64_t count, float scale);
void widen(Stored stored, const void* in, float* out, int64_t count);
void score(const CacheMatmul& matmul);
void mix(const CacheMatmul& matmul);
void transpose(const float* in, int64_t in_stride, float* out, int64_t out_stride, int64_t rows, int64_t columns);

}  // namespace dragonet::cpu::DGN_ISA
