// Depthwise convolution of quantized images. A dot product instruction sums four bytes into each lane. So four rows of
// the image are first interleaved, which gives each channel a lane with the four values under one column of the kernel.
#include "backends/cpu/isa/loops.h"
#include "backends/cpu/isa/quantized_bytes.h"

namespace dragonet::cpu::DGN_ISA {
namespace {

// Channels are interleaved kByteLanes at a time, and multiplied one panel at a time.
constexpr int kPanelVectors = kPanelWidth / kLanes;
constexpr int kTilePixels = kPanelVectors == 1 ? 8 : 4;

// Quads are four bytes in each lane, in the form that `plus_dot` takes.
#if defined(DGN_ISA_AVX2)

// AVX2's byte multiplication saturates, so the even and the odd bytes are widened to 16 bits.
struct Quads {
  __m256i even, odd;
};
DGN_INLINE Quads input_quads(Ints bytes) {
  const auto all = __builtin_bit_cast(__m256i, bytes);
  return {_mm256_and_si256(all, _mm256_set1_epi16(0xff)), _mm256_srli_epi16(all, 8)};
}
DGN_INLINE Quads weight_quads(Ints bytes) {
  const auto all = __builtin_bit_cast(__m256i, bytes);
  return {_mm256_srai_epi16(_mm256_slli_epi16(all, 8), 8), _mm256_srai_epi16(all, 8)};
}
DGN_INLINE Ints plus_dot(Ints sum, const Quads& values, const Quads& weights) {
  return sum + __builtin_bit_cast(Ints, _mm256_madd_epi16(values.even, weights.even)) +
         __builtin_bit_cast(Ints, _mm256_madd_epi16(values.odd, weights.odd));
}

#else

using Quads = Ints;
DGN_INLINE Quads input_quads(Ints bytes) { return bytes; }
DGN_INLINE Quads weight_quads(Ints bytes) { return bytes; }
DGN_INLINE Ints plus_dot(Ints sum, Quads values, Quads weights) {
#if defined(DGN_ISA_VNNI)
  // With the intrinsic, GCC copies the accumulator to another register and back.
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(values), "v"(weights));
  return sum;
#elif defined(DGN_ISA_DOTPROD) || defined(DGN_ISA_I8MM)
  return vdotq_s32(sum, vreinterpretq_s8_s32(values), vreinterpretq_s8_s32(weights));
#elif defined(DGN_ISA_NEON)
  const int8x16_t x = vreinterpretq_s8_s32(values);
  const int8x16_t w = vreinterpretq_s8_s32(weights);
  return sum + vpaddq_s32(vpaddlq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(w))), vpaddlq_s16(vmull_high_s8(x, w)));
#else
  for (int shift = 0; shift < 32; shift += 8) sum += ((values >> shift) & 0xff) * (weights << (24 - shift) >> 24);
  return sum;
#endif
}

#endif

// The inputs of kByteLanes channels under one column of four kernel rows.
struct Column {
  Quads quads[4];
};
static_assert(sizeof(Column) <= 256);

// x86 interleaves within each 16 bytes, so groups of four channels are first permuted to come out in order.
DGN_INLINE ByteVector load_for_interleaving(const QuantizedByte* from, [[maybe_unused]] int64_t channels) {
#if defined(DGN_ISA_AVX512)
  const auto fours = __builtin_bit_cast(Ints, load_bytes(from, channels));
  return __builtin_bit_cast(
      ByteVector, __builtin_shufflevector(fours, fours, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
#elif defined(DGN_ISA_AVX2)
  const auto fours = read<Ints>(from);
  return __builtin_bit_cast(ByteVector, __builtin_shufflevector(fours, fours, 0, 2, 4, 6, 1, 3, 5, 7));
#else
  return read<ByteVector>(from);
#endif
}

DGN_INLINE void interleave(const ByteVector (&rows)[4], Column& column) {
#if defined(DGN_ISA_AVX512) || defined(DGN_ISA_AVX2)
#if defined(DGN_ISA_AVX512)
#define DGN_UNPACK(name, a, b) _mm512_unpack##name(__builtin_bit_cast(__m512i, a), __builtin_bit_cast(__m512i, b))
#else
#define DGN_UNPACK(name, a, b) _mm256_unpack##name(__builtin_bit_cast(__m256i, a), __builtin_bit_cast(__m256i, b))
#endif
  const auto put = [&](int j, auto upper, auto lower) {
    column.quads[j] = input_quads(__builtin_bit_cast(Ints, DGN_UNPACK(lo_epi16, upper, lower)));
    column.quads[j + 1] = input_quads(__builtin_bit_cast(Ints, DGN_UNPACK(hi_epi16, upper, lower)));
  };
  put(0, DGN_UNPACK(lo_epi8, rows[0], rows[1]), DGN_UNPACK(lo_epi8, rows[2], rows[3]));
  put(2, DGN_UNPACK(hi_epi8, rows[0], rows[1]), DGN_UNPACK(hi_epi8, rows[2], rows[3]));
#undef DGN_UNPACK
#elif defined(DGN_ISA_NEON)
  vst4q_s8(reinterpret_cast<int8_t*>(&column), (int8x16x4_t{{rows[0], rows[1], rows[2], rows[3]}}));
#else
  auto* const bytes = reinterpret_cast<QuantizedByte*>(&column);
  for (int i = 0; i < 4 * kByteLanes; ++i) bytes[i] = rows[i % 4][i / 4];
#endif
}

// A run of neighbouring pixels in one output row.
struct Piece {
  const QuantizedByte* image;
  int64_t top, left;     // The input position of the first window's corner, which may be in the padding.
  int64_t pixels, span;  // The pixels' windows cover `span` input columns.
};

// Interleaves the input columns under a piece, for the kRows kernel rows from `first_row`. The rest of the four rows
// have zero weights, so their contents do not matter.
template <int kRows>
DGN_INLINE void interleave_rows(const IntegerDepthwise& d, const Piece& piece, int64_t channel, int64_t first_row,
                                Column* columns) {
  const ByteVector padding = ByteVector{} + static_cast<QuantizedByte>(d.results.row_zeros[0]);
  const int64_t first = smaller(piece.left < 0 ? -piece.left : 0, piece.span);
  const int64_t end = smaller(d.across.in - piece.left, piece.span);
  const int64_t channels = d.channels - channel;
  const QuantizedByte* rows[kRows];
  int64_t strides[kRows];
  DGN_UNROLL
  for (int i = 0; i < kRows; ++i) {
    const int64_t y = piece.top + (first_row + i) * d.down.dilation;
    const bool inside = first_row + i < d.down.kernel && y >= 0 && y < d.down.in && first < end;
    rows[i] = inside ? piece.image + (y * d.across.in + piece.left + first) * d.channels + channel
                     : reinterpret_cast<const QuantizedByte*>(&padding);
    strides[i] = inside ? d.channels : 0;
  }
  int64_t x = 0;
  const auto pad_up_to = [&](int64_t limit) {
    for (; x < limit; ++x) {
      DGN_UNROLL
      for (Quads& quads : columns[x].quads) quads = input_quads(__builtin_bit_cast(Ints, padding));
    }
  };
  pad_up_to(first);
  for (; x < end; ++x) {
    ByteVector values[4];
    DGN_UNROLL
    for (int i = 0; i < 4; ++i) values[i] = i < kRows ? load_for_interleaving(rows[i % kRows], channels) : values[0];
    DGN_UNROLL
    for (int i = 0; i < kRows; ++i) rows[i] += strides[i];
    interleave(values, columns[x]);
  }
  pad_up_to(piece.span);
}

// Computes the accumulators of kTilePixels pixels for one panel, which starts at `vector` among a Column's four.
template <int kStride>
DGN_INLINE void multiply_tile(const Column* columns, int64_t group_stride, int64_t groups, int64_t width,
                              int64_t dilation, int vector, const int8_t* weights, Ints* out) {
  Ints sums[kTilePixels][kPanelVectors] = {};
  for (int64_t group = 0; group < groups; ++group) {
    const Quads* tap = columns[group * group_stride].quads + vector;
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

// Writes four vectors of accumulators for each pixel. It may write garbage for up to kTilePixels pixels after them.
template <int kStride>
[[gnu::flatten, gnu::noinline]] void multiply_piece(const IntegerDepthwise& d, const Piece& piece, int64_t channel,
                                                    Ints* sums) {
  auto* const columns = static_cast<Column*>(d.buffer);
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
    // A batch takes as many whole rows as fit in kMostPixels, and its results are scaled in one call.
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
    for (int64_t channel = 0; channel < d.channels; channel += kByteLanes) {
      for (int64_t i = 0, done = 0; i < count; done += pieces[i++].pixels)
        (d.across.stride == 1 ? multiply_piece<1> : multiply_piece<2>)(d, pieces[i], channel, sums + 4 * done);
      d.scale(d.results, {{sums, kByteLanes}, first, pixels, channel, smaller(kByteLanes, d.channels - channel)});
    }
    first += pixels;
  }
}

}  // namespace dragonet::cpu::DGN_ISA
