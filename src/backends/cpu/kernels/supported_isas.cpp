#include <vector>

#include "backends/cpu/isa/isa.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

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
namespace vnni {
const void* arrange_codes(int8_t* codes, int64_t count, int16_t* room);
void integer_gemm(const IntegerGemm& gemm);
}  // namespace vnni
namespace neon {
extern const Isa kIsa;
}
namespace dotprod {
const void* arrange_codes(int8_t* codes, int64_t count, int16_t* room);
void integer_gemm(const IntegerGemm& gemm);
}  // namespace dotprod

namespace {

// Each extension replaces a few loops of the instruction set before it.
std::vector<Isa> slowest_first() {
  std::vector<Isa> all = {portable::kIsa};
  [[maybe_unused]] const auto extend = [&](std::string_view name) -> Isa& {
    all.push_back(all.back());
    all.back().name = name;
    return all.back();
  };
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return all;
  all.push_back(avx2::kIsa);
  if (!__builtin_cpu_supports("avx512f")) return all;
  // Only products gain from the wider vectors; the other loops wait on memory.
  Isa& wide = extend("avx512");
  wide.gemm = avx512::gemm;
  if (!__builtin_cpu_supports("avx512vnni") || !__builtin_cpu_supports("avx512bw")) return all;
  wide.arrange_codes = vnni::arrange_codes;
  wide.integer_gemm = vnni::integer_gemm;
#elif defined(__aarch64__)
  all.push_back(neon::kIsa);
#if defined(__linux__)
  constexpr uint64_t kHasDotProduct = 1 << 20;
  if ((getauxval(AT_HWCAP) & kHasDotProduct) == 0) return all;
  Isa& dot = extend("dotprod");
  dot.arrange_codes = dotprod::arrange_codes;
  dot.integer_gemm = dotprod::integer_gemm;
#endif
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
