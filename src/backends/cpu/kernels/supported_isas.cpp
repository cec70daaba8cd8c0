#include <vector>

#include "backends/cpu/isa/isa.h"
#include "ops/selection.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace dragonet::cpu {

namespace portable {
extern const Isa kIsa;
}
namespace avx2 {
extern const Isa kIsa;
extern const HalfLoops kHalfLoops;
}  // namespace avx2
namespace avx512 {
void replace_float_loops(Isa& isa);
}
namespace vnni {
extern const IntegerLoops kIntegerLoops;
void block_gemm(const BlockGemm& gemm);
}  // namespace vnni
namespace neon {
extern const Isa kIsa;
}
namespace fp16 {
extern const HalfLoops kHalfLoops;
}
namespace dotprod {
extern const IntegerLoops kIntegerLoops;
void block_gemm(const BlockGemm& gemm);
}  // namespace dotprod
namespace i8mm {
extern const IntegerLoops kIntegerLoops;
void block_gemm(const BlockGemm& gemm);
}  // namespace i8mm

namespace {

// Each extension replaces a few loops of the previous instruction set.
std::vector<Isa> slowest_first() {
#if defined(__aarch64__)
  std::vector<Isa> all = {neon::kIsa};
#else
  std::vector<Isa> all = {portable::kIsa};
#endif
  [[maybe_unused]] const auto extend = [&](std::string_view name) -> Isa& {
    all.push_back(all.back());
    all.back().name = name;
    return all.back();
  };
#if defined(__x86_64__)
  // Every processor with AVX2 and FMA has F16C too.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return all;
  all.push_back(avx2::kIsa);
  all.back().half_loops = &avx2::kHalfLoops;
  // Every processor with AVX-512 BW has F, DQ and VL too.
  if (!__builtin_cpu_supports("avx512bw")) return all;
  Isa& wide = extend("avx512");
  avx512::replace_float_loops(wide);
  if (!__builtin_cpu_supports("avx512vnni")) return all;
  wide.integers = if_built({"integer_conv", "integer_depthwise", "integer_linear"}, &vnni::kIntegerLoops);
  wide.block_gemm = if_built({"block_linear", "routed_block_linear"}, vnni::block_gemm);
#elif defined(__aarch64__) && defined(__linux__)
  constexpr uint64_t kHasFp16 = 1 << 10;
  constexpr uint64_t kHasDotProduct = 1 << 20;
  constexpr uint64_t kHasI8mm = 1 << 13;
  if ((getauxval(AT_HWCAP) & kHasFp16) != 0) extend("fp16").half_loops = &fp16::kHalfLoops;
  if ((getauxval(AT_HWCAP) & kHasDotProduct) == 0) return all;
  extend("dotprod").integers =
      if_built({"integer_conv", "integer_depthwise", "integer_linear"}, &dotprod::kIntegerLoops);
  all.back().block_gemm = if_built({"block_linear", "routed_block_linear"}, dotprod::block_gemm);
  if ((getauxval(AT_HWCAP2) & kHasI8mm) == 0) return all;
  extend("i8mm").integers = if_built({"integer_conv", "integer_depthwise", "integer_linear"}, &i8mm::kIntegerLoops);
  all.back().block_gemm = if_built({"block_linear", "routed_block_linear"}, i8mm::block_gemm);
#endif
  return all;
}

}  // namespace

std::span<const Isa* const> supported_isas() {
  static const std::vector<Isa> kAll = slowest_first();
  static const std::vector<const Isa*> kFastestFirst = [] {
    std::vector<const Isa*> order;
    for (const Isa& isa : kAll) order.insert(order.begin(), &isa);
    return order;
  }();
  return kFastestFirst;
}

}  // namespace dragonet::cpu
