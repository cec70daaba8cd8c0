#include "backends/cpu/isa/loops.h"
#include "ops/selection.h"

namespace dragonet::cpu::DGN_ISA {

extern const Isa kIsa;
constinit const Isa kIsa = {
    .name = DGN_ISA_NAME,
    .gemm = gemm,
    .integers = if_built({"integer_conv", "integer_linear"}, &kIntegerLoops),
    .expand_nibbles = if_built({"integer_conv", "integer_linear"}, expand_nibbles),
    .round_blocks = if_built({"block_linear", "routed_block_linear"}, round_blocks),
    .block_gemm = if_built({"block_linear", "routed_block_linear"}, block_gemm),
    .round_to_grid = round_to_grid,
    .extremes = extremes,
    .peaks = if_built({"conv"}, peaks),
    .depthwise = if_built({"conv"}, depthwise),
    .float_lines = if_built({"conv"}, std::span<const WinogradLine>(kFloatLines)),
    .code_lines = if_built({"integer_conv"}, std::span<const WinogradLine>(kCodeLines)),
    .pool = pool,
    .blend = blend,
    .unary = unary,
    .binary = binary,
    .sum = sum,
    .softmax = softmax,
    .normalize = normalize,
    .exponentiate = exponentiate,
    .widen = if_built({"cached_attention", "cross_attention"}, widen),
    .score = if_built({"cached_attention", "cross_attention"}, score),
    .mix = if_built({"cached_attention", "cross_attention"}, mix),
    .transpose = transpose,
};

}  // namespace dragonet::cpu::DGN_ISA
