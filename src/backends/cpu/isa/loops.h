// The entries of one instruction set's table. isa.h says what each does.
#pragma once

#include "backends/cpu/isa/vector.h"

namespace dragonet::cpu::DGN_ISA {

void gemm(const Gemm& gemm);
const void* arrange_codes(int8_t* codes, int64_t count, int16_t* room);
void integer_gemm(const IntegerGemm& gemm);
void expand_nibbles(const int8_t* blocks, int64_t count, int8_t* panel);
void encode(const float* in, int8_t* out, int64_t count, Grid grid, int shift);
void round_to_grid(const float* in, float* out, int64_t count, Grid grid, float scale);
Clamp extremes(const float* in, int64_t count);
void depthwise(const DepthwiseRow& row);
template <int kSize>
void winograd_weights(const float* taps, int64_t tap_step, float* out, int64_t out_step);
template <int kSize>
void winograd_input(const WinogradTile& tile);
template <int kSize>
void winograd_output(const WinogradTile& tile);
void pool(const PoolWindow& window);
void blend(const float* const* rows, const float* weights, int terms, float* out, int64_t count);
UnaryLoop unary(std::string_view function);
BinaryLoop binary(std::string_view function);
float sum(const float* in, int64_t count);
float softmax(const float* in, float* out, int64_t count, bool logarithm);
void normalize(const NormRow& row);
void transpose(const float* in, int64_t in_stride, float* out, int64_t out_stride, int64_t rows, int64_t columns);

}  // namespace dragonet::cpu::DGN_ISA
