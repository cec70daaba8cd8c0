#include <array>

#include "backends/cpu/isa/isa.h"

namespace dragonet::cpu {

namespace portable {
extern const Isa kIsa;
}
namespace avx2 {
extern const Isa kIsa;
}
namespace avx512 {
void gemm(const Gemm& gemm);
}
namespace neon {
extern const Isa kIsa;
}

std::span<const Isa* const> supported_isas() {
#if defined(__x86_64__)
  // Only products gain from the wider vectors; the other loops wait on memory.
  static const Isa kAvx512 = [] {
    Isa isa = avx2::kIsa;
    isa.name = "avx512";
    isa.gemm = avx512::gemm;
    return isa;
  }();
  static const std::array kAll = {&kAvx512, &avx2::kIsa, &portable::kIsa};
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return std::span(kAll).last(1);
  return std::span(kAll).last(__builtin_cpu_supports("avx512f") ? 3 : 2);
#elif defined(__aarch64__)
  static constexpr std::array kAll = {&neon::kIsa, &portable::kIsa};
  return kAll;
#else
  static constexpr std::array kAll = {&portable::kIsa};
  return kAll;
#endif
}

}  // namespace dragonet::cpu
