#include "backends/cpu/isa/loops.h"

namespace dragonet::cpu::DGN_ISA {

extern const Isa kIsa;
constinit const Isa kIsa = {
    .name = DGN_ISA_NAME,
    .gemm = gemm,
    .arrange_codes = arrange_codes,
    .integer_gemm = integer_gemm,
    .expand_nibbles = expand_nibbles,
    .encode = encode,
    .round_to_grid = round_to_grid,
    .extremes = extremes,
    .depthwise = depthwise,
    .winograd2 = {winograd_weights<2>, winograd_input<2>, winograd_output<2>},
    .winograd4 = {winograd_weights<4>, winograd_input<4>, winograd_output<4>},
    .pool = pool,
    .blend = blend,
    .unary = unary,
    .binary = binary,
    .sum = sum,
    .softmax = softmax,
    .normalize = normalize,
    .transpose = transpose,
};

}  // namespace dragonet::cpu::DGN_ISA
