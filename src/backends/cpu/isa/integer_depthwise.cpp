// Depthwise convolution of codes. A dot product sums four bytes into each lane, so four rows of the image are first
// interleaved, which gives each channel a lane of the four codes under one column of the kernel.
#include "backends/cpu/isa/loops.h"
#include "backends/cpu/isa/stored_codes.h"

namespace dragonet::cpu::DGN_ISA {
namespace {

// Channels are taken kCodeLanes at a time, and multiplied a panel at a time.
constexpr int kPanelVectors = kPanelWidth / kLanes;
constexpr int kTilePixels = kPanelVectors == 1 ? 8 : 4;

// Four bytes in each lane, in the form that `plus_dot` takes.
#if defined(DGN_ISA_AVX2)

// AVX2's product of bytes saturates, so the even and the odd bytes are widened.
struct Quads {
  __m256i even, odd;
};
DGN_INLINE Quads code_quads(Ints bytes) {
  const auto all = __builtin_bit_cast(__m256i, bytes);
  return {_mm256_and_si256(all, _mm256_set1_epi16(0xff)), _mm256_srli_epi16(all, 8)};
}
DGN_INLINE Quads weight_quads(Ints bytes) {
  const auto all = __builtin_bit_cast(__m256i, bytes);
  return {_mm256_srai_epi16(_mm256_slli_epi16(all, 8), 8), _mm256_srai_epi16(all, 8)};
}
DGN_INLINE Ints plus_dot(Ints sum, const Quads& codes, const Quads& weights) {
  return sum + __builtin_bit_cast(Ints, _mm256_madd_epi16(codes.even, weights.even)) +
         __builtin_bit_cast(Ints, _mm256_madd_epi16(codes.odd, weights.odd));
}

#else

using Quads = Ints;
DGN_INLINE Quads code_quads(Ints bytes) { return bytes; }
DGN_INLINE Quads weight_quads(Ints bytes) { return bytes; }
DGN_INLINE Ints plus_dot(Ints sum, Quads codes, Quads weights) {
#if defined(DGN_ISA_VNNI)
  // GCC copies the sum to another register around the intrinsic.
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(weights));
  return sum;
#elif defined(DGN_ISA_DOTPROD) || defined(DGN_ISA_I8MM)
  return vdotq_s32(sum, vreinterpretq_s8_s32(codes), vreinterpretq_s8_s32(weights));
#elif defined(DGN_ISA_NEON)
  const int8x16_t x = vreinterpretq_s8_s32(codes);
  const int8x16_t w = vreinterpretq_s8_s32(weights);
  return sum + vpaddq_s32(vpaddlq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(w))), vpaddlq_s16(vmull_high_s8(x, w)));
#else
  for (int shift = 0; shift < 32; shift += 8) sum += ((codes >> shift) & 0xff) * (weights << (24 - shift) >> 24);
  return sum;
#endif
}

#endif

// The codes of kCodeLanes channels under one column of four kernel rows.
struct Column {
  Quads quads[4];
};
static_assert(sizeof(Column) <= 256);

// x86 interleaves within each 16 bytes, so its groups of four channels are first put where they will come out in order.
DGN_INLINE CodeVector load_for_interleaving(const StoredCode* from, [[maybe_unused]] int64_t channels) {
#if defined(DGN_ISA_AVX512)
  const auto fours = __builtin_bit_cast(Ints, load_codes(from, channels));
  return __builtin_bit_cast(
      CodeVector, __builtin_shufflevector(fours, fours, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
#elif defined(DGN_ISA_AVX2)
  const auto fours = read<Ints>(from);
  return __builtin_bit_cast(CodeVector, __builtin_shufflevector(fours, fours, 0, 2, 4, 6, 1, 3, 5, 7));
#else
  return read<CodeVector>(from);
#endif
}

DGN_INLINE void interleave(const CodeVector (&rows)[4], Column& column) {
#if defined(DGN_ISA_AVX512) || defined(DGN_ISA_AVX2)
#if defined(DGN_ISA_AVX512)
#define DGN_UNPACK(name, a, b) _mm512_unpack##name(__builtin_bit_cast(__m512i, a), __builtin_bit_cast(__m512i, b))
#else
#define DGN_UNPACK(name, a, b) _mm256_unpack##name(__builtin_bit_cast(__m256i, a), __builtin_bit_cast(__m256i, b))
#endif
  const auto put = [&](int j, auto upper, auto lower) {
    column.quads[j] = code_quads(__builtin_bit_cast(Ints, DGN_UNPACK(lo_epi16, upper, lower)));
    column.quads[j + 1] = code_quads(__builtin_bit_cast(Ints, DGN_UNPACK(hi_epi16, upper, lower)));
  };
  put(0, DGN_UNPACK(lo_epi8, rows[0], rows[1]), DGN_UNPACK(lo_epi8, rows[2], rows[3]));
  put(2, DGN_UNPACK(hi_epi8, rows[0], rows[1]), DGN_UNPACK(hi_epi8, rows[2], rows[3]));
#undef DGN_UNPACK
#elif defined(DGN_ISA_NEON)
  vst4q_s8(reinterpret_cast<int8_t*>(&column), (int8x16x4_t{{rows[0], rows[1], rows[2], rows[3]}}));
#else
  auto* const bytes = reinterpret_cast<StoredCode*>(&column);
  for (int i = 0; i < 4 * kCodeLanes; ++i) bytes[i] = rows[i % 4][i / 4];
#endif
}

// Neighbouring pixels of one output row.
struct Piece {
  const StoredCode* image;
  int64_t top, left;     // The input position of the first window's corner, which may be in the padding.
  int64_t pixels, span;  // The windows are over `span` columns.
};

// Writes the columns under a piece for the kRows kernel rows from `first_row`. Further rows have weights of zero.
template <int kRows>
DGN_INLINE void interleave_rows(const IntegerDepthwise& d, const Piece& piece, int64_t channel, int64_t first_row,
                                Column* columns) {
  const CodeVector padding = CodeVector{} + static_cast<StoredCode>(d.results.row_zeros[0]);
  const int64_t first = smaller(piece.left < 0 ? -piece.left : 0, piece.span);
  const int64_t end = smaller(d.across.in - piece.left, piece.span);
  const int64_t channels = d.channels - channel;
  const StoredCode* rows[kRows];
  int64_t steps[kRows];
  DGN_UNROLL
  for (int i = 0; i < kRows; ++i) {
    const int64_t y = piece.top + (first_row + i) * d.down.dilation;
    const bool inside = first_row + i < d.down.kernel && y >= 0 && y < d.down.in && first < end;
    rows[i] = inside ? piece.image + (y * d.across.in + piece.left + first) * d.channels + channel
                     : reinterpret_cast<const StoredCode*>(&padding);
    steps[i] = inside ? d.channels : 0;
  }
  int64_t x = 0;
  const auto pad_up_to = [&](int64_t limit) {
    for (; x < limit; ++x) {
      DGN_UNROLL
      for (Quads& quads : columns[x].quads) quads = code_quads(__builtin_bit_cast(Ints, padding));
    }
  };
  pad_up_to(first);
  for (; x < end; ++x) {
    CodeVector codes[4];
    DGN_UNROLL
    for (int i = 0; i < 4; ++i) codes[i] = i < kRows ? load_for_interleaving(rows[i % kRows], channels) : codes[0];
    DGN_UNROLL
    for (int i = 0; i < kRows; ++i) rows[i] += steps[i];
    interleave(codes, columns[x]);
  }
  pad_up_to(piece.span);
}

// The sums of kTilePixels pixels for one panel, which starts at `vector` of the columns' four.
template <int kStride>
DGN_INLINE void multiply_tile(const Column* columns, int64_t group_step, int64_t groups, int64_t width,
                              int64_t dilation, int vector, const int8_t* weights, Ints* out) {
  Ints sums[kTilePixels][kPanelVectors] = {};
  for (int64_t group = 0; group < groups; ++group) {
    const Quads* tap = columns[group * group_step].quads + vector;
    DGN_NO_UNROLL
    for (int64_t x = 0; x < width; ++x, tap += 4 * dilation, weights += 4 * kPanelWidth) {
      DGN_UNROLL
      for (int j = 0; j < kPanelVectors; ++j) {
        const Quads own = weight_quads(read<Ints>(weights + j * sizeof(Ints)));
        DGN_UNROLL
        for (int p = 0; p < kTilePixels; ++p) sums[p][j] = plus_dot(sums[p][j], tap[4 * kStride * p + j], own);
      }
    }
  }
  DGN_UNROLL
  for (int p = 0; p < kTilePixels; ++p) {
    DGN_UNROLL
    for (int j = 0; j < kPanelVectors; ++j) out[4 * p + vector + j] = sums[p][j];
  }
}

// Leaves four vectors of sums for each pixel, and anything for up to a tile's pixels after them.
template <int kStride>
[[gnu::flatten, gnu::noinline]] void multiply_piece(const IntegerDepthwise& d, const Piece& piece, int64_t channel,
                                                    Ints* sums) {
  auto* const columns = static_cast<Column*>(d.room);
  const int64_t groups = (d.down.kernel + 3) / 4;
  for (int64_t group = 0; group < groups; ++group) {
    const int64_t rows = d.down.kernel - 4 * group;
    Column* const own = columns + group * piece.span;
    if (rows == 1) interleave_rows<1>(d, piece, channel, 4 * group, own);
    if (rows == 2 || rows == 3) interleave_rows<3>(d, piece, channel, 4 * group, own);
    if (rows > 3) interleave_rows<4>(d, piece, channel, 4 * group, own);
  }
  const int64_t width = d.across.kernel;
  const int64_t dilation = d.across.dilation;
  const int64_t span = piece.span;
  const int64_t pixels = piece.pixels;
  for (int vector = 0; vector < 4 && channel + vector * kLanes < d.channels; vector += kPanelVectors) {
    const int8_t* const panel = d.panels + (channel + vector * kLanes) / kPanelWidth * d.panel_bytes;
    for (int64_t pixel = 0; pixel < pixels; pixel += kTilePixels)
      multiply_tile<kStride>(columns + pixel * kStride, span, groups, width, dilation, vector, panel, sums + 4 * pixel);
  }
}

}  // namespace

void integer_depthwise(const IntegerDepthwise& d) {
  constexpr int64_t kMostPixels = IntegerDepthwise::kMostPixels;
  Piece pieces[kMostPixels];
  Ints sums[4 * (kMostPixels + kTilePixels)];
  for (int64_t first = d.first; first < d.last;) {
    // A batch of pixels has whole rows where they fit, and is scaled together.
    int64_t count = 0;
    int64_t pixels = 0;
    while (first + pixels < d.last) {
      const int64_t line = (first + pixels) / d.across.out;
      const int64_t x = first + pixels - line * d.across.out;
      const int64_t own = smaller(smaller(d.across.out - x, d.last - first - pixels), kMostPixels);
      if (pixels + own > kMostPixels) break;
      pieces[count++] = {d.images + line / d.down.out * d.down.in * d.across.in * d.channels,
                         line % d.down.out * d.down.stride - d.down.padding, x * d.across.stride - d.across.padding,
                         own, (own - 1) * d.across.stride + (d.across.kernel - 1) * d.across.dilation + 1};
      pixels += own;
    }
    for (int64_t channel = 0; channel < d.channels; channel += kCodeLanes) {
      for (int64_t i = 0, done = 0; i < count; done += pieces[i++].pixels)
        (d.across.stride == 1 ? multiply_piece<1> : multiply_piece<2>)(d, pieces[i], channel, sums + 4 * done);
      d.scale(d.results, {{sums, kCodeLanes}, first, pixels, channel, smaller(kCodeLanes, d.channels - channel)});
    }
    first += pixels;
  }
}

}  // namespace dragonet::cpu::DGN_ISA
