// The epilogue of every integer layer, and the conversions between quantized tensors and floats.
#include "backends/cpu/isa/loops.h"
#include "backends/cpu/isa/quantized_bytes.h"

namespace dragonet::cpu::DGN_ISA {
namespace {

enum class Source { kSums, kFloats, kQuantized };

// Scales kVectors vectors of columns, from `column` of the block. A single vector may have fewer `lanes`.
template <Source kSource, class Writer, int kVectors>
DGN_INLINE void scale_columns(const Scaling& s, const ScaledBlock& block, const Writer& writer, int64_t column,
                              int64_t lanes) {
  const int64_t own = block.column + column;
  const bool by_row = kSource == Source::kSums && s.encodings_differ;
  float factor = writer.factor();
  if (kSource == Source::kSums && !by_row) factor *= s.row_scales[0];
  if (kSource == Source::kQuantized) factor *= block.in.scale;
  Vec scales[kVectors];
  Vec bias[kVectors];
  Wrapping offsets[kVectors];
  DGN_UNROLL
  for (int j = 0; j < kVectors; ++j) {
    const int64_t at = own + j * kLanes;
    scales[j] = s.scales != nullptr ? load(s.scales + at, lanes) * factor : splat(factor);
    // Adding -0 changes nothing, not even a zero's sign.
    bias[j] = s.bias != nullptr ? load(s.bias + at, lanes) * writer.factor() : splat(-0.0F);
    offsets[j] = Wrapping{} + static_cast<uint32_t>(block.in.zero + kQuantizedByteOffset);
    if (kSource == Source::kSums)
      offsets[j] = __builtin_bit_cast(Wrapping, __builtin_convertvector(load(s.totals + at, lanes), Ints)) *
                   static_cast<uint32_t>(by_row ? 1 : s.row_zeros[0]);
  }
  // The compiler knows that no store changes these local copies.
  const Rows in = block.in;
  const Rows residual = s.residual;
  const int64_t out_stride = s.out.stride;
  auto* const out = static_cast<typename Writer::Element*>(s.out.data) + own;
  const int64_t* const out_rows = s.out_rows;
  const int64_t first = block.row;
  const int64_t rows = block.rows;
  const Vec residual_scale = splat((residual.scale != 0 ? residual.scale : 1) * writer.factor());

  const auto scaled = [&](int64_t row, int j, Wrapping offset, Vec scale) {
    const int64_t at = row * in.stride + column + j * kLanes;
    if constexpr (kSource == Source::kFloats)
      return mul_add(load(static_cast<float*>(in.data) + at, lanes), scale, bias[j]);
    const Ints whole = kSource == Source::kSums ? read<Ints>(static_cast<int32_t*>(in.data) + at)
                                                : load_as_ints(static_cast<QuantizedByte*>(in.data) + at, lanes);
    const auto exact = __builtin_bit_cast(Ints, __builtin_bit_cast(Wrapping, whole) - offset);
    return mul_add(__builtin_convertvector(exact, Vec), scale, bias[j]);
  };
  if (!by_row && out_rows == nullptr && residual.data == nullptr) {
    for (int64_t row = 0; row < rows; ++row) {
      Vec v[kVectors];
      DGN_UNROLL
      for (int j = 0; j < kVectors; ++j) v[j] = scaled(row, j, offsets[j], scales[j]);
      writer.put(out + (first + row) * out_stride, v, lanes);
    }
    return;
  }
  DGN_NO_UNROLL
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t out_row = out_rows != nullptr ? out_rows[first + row] : first + row;
    const int64_t at = out_row * residual.stride + own;
    Vec v[kVectors];
    DGN_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      v[j] = by_row ? scaled(row, j, offsets[j] * static_cast<uint32_t>(s.row_zeros[first + row]),
                             scales[j] * s.row_scales[first + row])
                    : scaled(row, j, offsets[j], scales[j]);
    }
    if (residual.data != nullptr && residual.scale != 0) {
      DGN_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        const Ints values = load_as_ints(static_cast<QuantizedByte*>(residual.data) + at + j * kLanes, lanes);
        v[j] = mul_add(__builtin_convertvector(values - (residual.zero + kQuantizedByteOffset), Vec), residual_scale,
                       v[j]);
      }
    } else if (residual.data != nullptr) {
      DGN_UNROLL
      for (int j = 0; j < kVectors; ++j)
        v[j] = mul_add(load(static_cast<float*>(residual.data) + at + j * kLanes, lanes), residual_scale, v[j]);
    }
    writer.put(out + out_row * out_stride, v, lanes);
  }
}

template <Source kSource, class Writer>
[[gnu::flatten, gnu::noinline]] void scale_block(const Scaling& s, const ScaledBlock& block) {
  const Writer writer(s.out, s.clamp);
  int64_t column = 0;
  for (; column + 4 * kLanes <= block.columns; column += 4 * kLanes)
    scale_columns<kSource, Writer, 4>(s, block, writer, column, kLanes);
  for (; column + kLanes <= block.columns; column += kLanes)
    scale_columns<kSource, Writer, 1>(s, block, writer, column, kLanes);
  if (column < block.columns)
    scale_columns<kSource, Writer, 1>(s, block, writer, column, (block.columns - column) % kLanes);
}

template <class Writer>
void scale_any_source(const Scaling& s, const ScaledBlock& block) {
  if (s.totals != nullptr) return scale_block<Source::kSums, Writer>(s, block);
  block.in.scale != 0 ? scale_block<Source::kQuantized, Writer>(s, block)
                      : scale_block<Source::kFloats, Writer>(s, block);
}

void scale_and_clamp(const Scaling& s, const ScaledBlock& block) {
  s.out.scale != 0 ? scale_any_source<QuantizedWriter>(s, block) : scale_any_source<FloatWriter>(s, block);
}

// Returns the address that is `rows` rows and `columns` columns further on.
DGN_INLINE void* moved(const Rows& given, int64_t rows, int64_t columns) {
  return static_cast<char*>(given.data) + (rows * given.stride + columns) * (given.scale != 0 ? 1 : 4);
}

// Handles an activation that is not a clamp. The values go through a buffer of floats, 8 KB at a time.
void scale_and_activate(const Scaling& s, const ScaledBlock& block) {
  constexpr int64_t kFloats = 2048;
  constexpr int64_t kMostColumns = 128;
  alignas(64) float floats[kFloats];
  const auto further = [](const auto* pointer, int64_t count) {
    return pointer != nullptr ? pointer + count : nullptr;
  };
  for (int64_t column = 0; column < block.columns; column += kMostColumns) {
    const int64_t columns = smaller(kMostColumns, block.columns - column);
    const int64_t own_column = block.column + column;
    // Scattered rows are taken one by one, because their residuals are not evenly spaced.
    const int64_t together = s.out_rows != nullptr && s.residual.data != nullptr ? 1 : kFloats / columns;
    for (int64_t row = 0; row < block.rows; row += together) {
      const int64_t rows = smaller(together, block.rows - row);
      const int64_t own_row = block.row + row;
      Scaling first = s;
      first.scales = further(s.scales, own_column);
      first.bias = further(s.bias, own_column);
      first.totals = further(s.totals, own_column);
      first.row_scales = further(s.row_scales, s.encodings_differ ? own_row : 0);
      first.row_zeros = further(s.row_zeros, s.encodings_differ ? own_row : 0);
      if (s.residual.data != nullptr)
        first.residual.data = moved(s.residual, s.out_rows != nullptr ? s.out_rows[own_row] : own_row, own_column);
      first.out = {floats, columns};
      first.out_rows = nullptr;
      Rows in = block.in;
      in.data = moved(in, row, column);
      scale_and_clamp(first, {in, 0, rows, 0, columns});
      s.activate(s.activation, floats, rows * columns);
      scale_and_clamp({.out = s.out, .out_rows = s.out_rows}, {first.out, own_row, rows, own_column, columns});
    }
  }
}

}  // namespace

void scale(const Scaling& scaling, const ScaledBlock& block) {
  scaling.activate != nullptr ? scale_and_activate(scaling, block) : scale_and_clamp(scaling, block);
}

}  // namespace dragonet::cpu::DGN_ISA
