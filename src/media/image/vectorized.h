// The loops over pixels are plain C++, which the compiler vectorizes.
#pragma once

namespace dragonet::image {

#if defined(__x86_64__)

template <class Loops>
[[gnu::target("avx2"), gnu::flatten]] void with_avx2(const Loops& loops) {
  loops();
}

// Runs `loops`, compiled for AVX2 if the processor has it: plain x86-64 cannot multiply vectors of 32-bit integers.
template <class Loops>
void vectorized(const Loops& loops) {
  __builtin_cpu_supports("avx2") ? with_avx2(loops) : loops();
}

#else

template <class Loops>
[[gnu::flatten]] void vectorized(const Loops& loops) {
  loops();
}

#endif

}  // namespace dragonet::image
