#include <array>

#include "backends/cpu/isa/isa.h"

namespace dragonet::cpu {

namespace portable {
extern const Isa kIsa;
}
namespace avx2 {
extern const Isa kIsa;
}
namespace neon {
extern const Isa kIsa;
}

std::span<const Isa* const> supported_isas() {
#if defined(__x86_64__)
  static constexpr std::array kAll = {&avx2::kIsa, &portable::kIsa};
  return std::span(kAll).subspan(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? 0 : 1);
#elif defined(__aarch64__)
  static constexpr std::array kAll = {&neon::kIsa, &portable::kIsa};
  return kAll;
#else
  static constexpr std::array kAll = {&portable::kIsa};
  return kAll;
#endif
}

}  // namespace dragonet::cpu
