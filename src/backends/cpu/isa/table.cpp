#include "backends/cpu/isa/loops.h"
#include "ops/selection.h"

namespace dragonet::cpu::DGN_ISA {

#if defined(DGN_ISA_AVX512)

// The integer and block-quantized loops remain AVX2's, unless VNNI replaces them.
void replace_float_loops(Isa& isa) {
  isa.gemm = gemm;
  isa.tile_panels = 4;
  isa.peaks = if_built({"conv"}, peaks);
  isa.depthwise = if_built({"conv"}, depthwise);
  isa.float_lines = if_built({"conv"}, std::span<const WinogradLine>(kFloatLines));
  isa.pool = pool;
  isa.pool_quantized = if_built({"code_pool"}, pool_quantized);
  isa.scale = scale;
  isa.blend = blend;
  isa.unary = unary;
  isa.binary = binary;
  isa.sum = sum;
  isa.softmax = softmax;
  isa.normalize = normalize;
  isa.exponentiate = exponentiate;
  isa.widen = if_built({"cached_attention", "cross_attention"}, widen);
  isa.score = if_built({"cached_attention", "cross_attention"}, score);
  isa.mix = if_built({"cached_attention", "cross_attention"}, mix);
  isa.transpose = transpose;
}

#else

extern const Isa kIsa;
constinit const Isa kIsa = {
    .name = DGN_ISA_NAME,
    .gemm = gemm,
    .integers = if_built({"integer_conv", "integer_depthwise", "integer_linear"}, &kIntegerLoops),
    .expand_nibbles = if_built({"integer_conv", "integer_linear"}, expand_nibbles),
    .quantize_blocks = if_built({"block_linear", "routed_block_linear"}, quantize_blocks),
    .block_gemm = if_built({"block_linear", "routed_block_linear"}, block_gemm),
    .fake_quantize = fake_quantize,
    .extremes = extremes,
    .peaks = if_built({"conv"}, peaks),
    .depthwise = if_built({"conv"}, depthwise),
    .float_lines = if_built({"conv"}, std::span<const WinogradLine>(kFloatLines)),
    .integer_lines = if_built({"integer_conv"}, std::span<const WinogradLine>(kIntegerLines)),
    .pool = pool,
    .pool_quantized = if_built({"code_pool"}, pool_quantized),
    .scale = scale,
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

#endif

}  // namespace dragonet::cpu::DGN_ISA
