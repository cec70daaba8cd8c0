// Loops over attention caches, which are stored in a narrow format and widened to fp32 in registers.
#include "backends/cpu/isa/loops.h"

namespace dragonet::cpu::DGN_ISA {
namespace {

constexpr int kCacheRows = 4;

template <Stored kStored>
constexpr int64_t kBytes = kStored == Stored::kFp32 ? 4 : (kStored == Stored::kByte ? 1 : 2);

template <Stored kStored>
DGN_INLINE Vec widened_vector(const char* from) {
  using HalfBits [[gnu::vector_size(kLanes * 2)]] = uint16_t;
  using Bytes [[gnu::vector_size(kLanes)]] = int8_t;
  if constexpr (kStored == Stored::kFp32) return read<Vec>(from);
#if defined(DGN_ISA_AVX512)
  if constexpr (kStored == Stored::kFp16) return _mm512_maskz_cvtph_ps(first_bits(kLanes), read<__m256i>(from));
  if constexpr (kStored == Stored::kByte)
    return __builtin_convertvector(
        __builtin_bit_cast(Ints, _mm512_maskz_cvtepi8_epi32(first_bits(kLanes), read<__m128i>(from))), Vec);
#elif defined(DGN_ISA_AVX2)
  if constexpr (kStored == Stored::kFp16) return _mm256_cvtph_ps(read<__m128i>(from));
  if constexpr (kStored == Stored::kByte)
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(read<int64_t>(from))));
#elif defined(DGN_ISA_NEON)
  if constexpr (kStored == Stored::kFp16) return vcvt_f32_f16(read<float16x4_t>(from));
  if constexpr (kStored == Stored::kByte)
    return vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(read<uint32_t>(from))))));
#endif
  if constexpr (kStored == Stored::kByte) return __builtin_convertvector(read<Bytes>(from), Vec);
  const Wrapping given = __builtin_convertvector(read<HalfBits>(from), Wrapping);
  const auto high = __builtin_bit_cast(Ints, given << 16);
  if constexpr (kStored == Stored::kBFloat) return from_bits(high);
  // This converts fp16 as from_half does.
  const Ints shifted = (high & INT32_MAX) >> 3;
  const Ints magnitude = (high & 0x7c000000) == 0x7c000000 ? shifted | 0x7f800000 : bits(from_bits(shifted) * 0x1p112F);
  return with_sign_of(from_bits(magnitude), from_bits(high));
}

// Returns the elements from `index` on as floats, with zeros after the first `lanes`.
template <Stored kStored>
DGN_INLINE Vec widened_at(const void* start, int64_t index, int64_t lanes) {
  const char* from = static_cast<const char*>(start) + index * kBytes<kStored>;
  if (lanes >= kLanes) return widened_vector<kStored>(from);
  char some[sizeof(Vec)] = {};
  __builtin_memcpy(some, from, lanes * kBytes<kStored>);
  return widened_vector<kStored>(some);
}

template <Stored kStored>
[[gnu::flatten]] void widen_all(const void* in, float* out, int64_t count) {
  for_each_vector(count, [&](int64_t i, int64_t lanes) { store(out + i, widened_at<kStored>(in, i, lanes), lanes); });
}

// Returns a vector whose first four lanes are the horizontal sums of the four vectors.
DGN_INLINE Vec four_sums(const Vec (&v)[kCacheRows]) {
#if defined(DGN_ISA_AVX512)
  const auto neighbours = [](Vec a, Vec b) {
    return __builtin_shufflevector(a, b, 0, 2, 16, 18, 4, 6, 20, 22, 8, 10, 24, 26, 12, 14, 28, 30) +
           __builtin_shufflevector(a, b, 1, 3, 17, 19, 5, 7, 21, 23, 9, 11, 25, 27, 13, 15, 29, 31);
  };
  Vec parts = neighbours(neighbours(v[0], v[1]), neighbours(v[2], v[3]));
  parts += __builtin_shufflevector(parts, parts, 8, 9, 10, 11, 12, 13, 14, 15, 0, 1, 2, 3, 4, 5, 6, 7);
  return parts + __builtin_shufflevector(parts, parts, 4, 5, 6, 7, 0, 1, 2, 3, 12, 13, 14, 15, 8, 9, 10, 11);
#elif defined(DGN_ISA_AVX2)
  const Vec halves = _mm256_hadd_ps(_mm256_hadd_ps(v[0], v[1]), _mm256_hadd_ps(v[2], v[3]));
  return halves + __builtin_shufflevector(halves, halves, 4, 5, 6, 7, 0, 1, 2, 3);
#else
  const auto pairs = [](Vec a, Vec b) {
    return __builtin_shufflevector(a, b, 0, 2, 4, 6) + __builtin_shufflevector(a, b, 1, 3, 5, 7);
  };
  return pairs(pairs(v[0], v[1]), pairs(v[2], v[3]));
#endif
}

// Three rows by four keys fill AVX2's registers. Each vector of a key is widened once for all the rows.
template <Stored kStored, int kRows>
[[gnu::noinline, gnu::flatten]] void score_rows(const CacheMatmul& matmul, int64_t row) {
  const CacheMatmul p = matmul;
  const float* vectors = p.vectors + row * p.depth;
  for (int64_t key = 0; key < p.count; key += kCacheRows) {
    const int64_t keys = smaller(kCacheRows, p.count - key);
    const char* next = static_cast<const char*>(p.cache) + (key + 4 * kCacheRows) * p.depth * kBytes<kStored>;
    for (int64_t at = 0; at < kCacheRows * p.depth * kBytes<kStored>; at += 64) __builtin_prefetch(next + at);
    Vec sums[kRows][kCacheRows] = {};
    for_each_vector(p.depth, [&](int64_t k, int64_t lanes) {
      DGN_UNROLL
      for (int j = 0; j < kCacheRows; ++j) {
        const Vec own = widened_at<kStored>(p.cache, (key + smaller(j, keys - 1)) * p.depth + k, lanes);
        DGN_UNROLL
        for (int i = 0; i < kRows; ++i) sums[i][j] = mul_add(own, load(vectors + i * p.depth + k, lanes), sums[i][j]);
      }
    });
    DGN_UNROLL
    for (int i = 0; i < kRows; ++i) store(p.weights + (row + i) * p.stride + key, four_sums(sums[i]), keys);
  }
}

template <Stored kStored, int kRows, int kVectors>
DGN_INLINE void mix_columns(const CacheMatmul& p, int64_t row, int64_t first, int64_t end, int64_t column,
                            int64_t lanes) {
  const auto out = [&](int i) { return p.vectors + (row + i / kVectors) * p.depth + column + i % kVectors * kLanes; };
  // Each accumulator adds the keys strictly in order, so the result does not depend on how calls divide the keys.
  Vec sums[kRows][kVectors];
  DGN_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = load(out(i), lanes);
  for (int64_t key = first; key < end; ++key) {
    __builtin_prefetch(static_cast<const char*>(p.cache) + ((key + end - first) * p.depth + column) * kBytes<kStored>);
    DGN_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      const Vec own = widened_at<kStored>(p.cache, key * p.depth + column + j * kLanes, lanes);
      DGN_UNROLL
      for (int i = 0; i < kRows; ++i)
        sums[i][j] = mul_add(own, splat(p.weights[(row + i) * p.stride + key]), sums[i][j]);
    }
  }
  DGN_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) store(out(i), sums[i / kVectors][i % kVectors], lanes);
}

template <Stored kStored, int kRows>
[[gnu::noinline]] void mix_rows(const CacheMatmul& matmul, int64_t row) {
  // This many cache rows stay in L1 while the loop passes over all the columns.
  constexpr int64_t kKeys = 32;
  const CacheMatmul p = matmul;
  for (int64_t first = 0; first < p.count; first += kKeys) {
    const int64_t end = smaller(first + kKeys, p.count);
    int64_t column = 0;
    for (; column + 4 * kLanes <= p.depth; column += 4 * kLanes)
      mix_columns<kStored, kRows, 4>(p, row, first, end, column, kLanes);
    for (; column < p.depth; column += kLanes)
      mix_columns<kStored, kRows, 1>(p, row, first, end, column, p.depth - column);
  }
}

template <bool kScores, Stored kStored>
void multiply_cache(const CacheMatmul& p) {
  for (int64_t row = 0; row < p.rows;) {
    // Four rows go as 2 + 2, not as 3 + 1.
    const int64_t rows = p.rows - row == 4 ? 2 : smaller(3, p.rows - row);
    if (rows == 3) kScores ? score_rows<kStored, 3>(p, row) : mix_rows<kStored, 3>(p, row);
    if (rows == 2) kScores ? score_rows<kStored, 2>(p, row) : mix_rows<kStored, 2>(p, row);
    if (rows == 1) kScores ? score_rows<kStored, 1>(p, row) : mix_rows<kStored, 1>(p, row);
    row += rows;
  }
}

template <bool kScores>
void multiply_any_cache(const CacheMatmul& p) {
  if (p.stored == Stored::kFp16) return multiply_cache<kScores, Stored::kFp16>(p);
  if (p.stored == Stored::kByte) return multiply_cache<kScores, Stored::kByte>(p);
  multiply_cache<kScores, Stored::kFp32>(p);
}

}  // namespace

void widen(Stored stored, const void* in, float* out, int64_t count) {
  switch (stored) {
    case Stored::kFp32: return widen_all<Stored::kFp32>(in, out, count);
    case Stored::kFp16: return widen_all<Stored::kFp16>(in, out, count);
    case Stored::kBFloat: return widen_all<Stored::kBFloat>(in, out, count);
    case Stored::kByte: return widen_all<Stored::kByte>(in, out, count);
  }
}

void score(const CacheMatmul& matmul) { multiply_any_cache<true>(matmul); }
void mix(const CacheMatmul& matmul) { multiply_any_cache<false>(matmul); }

}  // namespace dragonet::cpu::DGN_ISA
