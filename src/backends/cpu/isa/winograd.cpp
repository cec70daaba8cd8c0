// The transforms of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", at the points 0, 1, -1 and,
// for F(4, 3), 2 and -2. Each struct transforms one line; a tile is its columns and then its rows.
#include "backends/cpu/isa/loops.h"

namespace dragonet::cpu::DGN_ISA {
namespace {

template <int kSize>
struct Line;

template <>
struct Line<2> {
  DGN_INLINE static void weights(const Vec* g, Vec* out) {
    out[0] = g[0];
    out[1] = (g[0] + g[2] + g[1]) * 0.5F;
    out[2] = (g[0] + g[2] - g[1]) * 0.5F;
    out[3] = g[2];
  }
  DGN_INLINE static void input(const Vec* d, Vec* out) {
    out[0] = d[0] - d[2];
    out[1] = d[1] + d[2];
    out[2] = d[2] - d[1];
    out[3] = d[1] - d[3];
  }
  DGN_INLINE static void output(const Vec* m, Vec* out) {
    out[0] = m[0] + m[1] + m[2];
    out[1] = m[1] - m[2] - m[3];
  }
};

template <>
struct Line<4> {
  DGN_INLINE static void weights(const Vec* g, Vec* out) {
    const Vec even = g[0] + g[2] * 4;
    out[0] = g[0] * 0.25F;
    out[1] = (g[0] + g[2] + g[1]) * (-1.0F / 6);
    out[2] = (g[0] + g[2] - g[1]) * (-1.0F / 6);
    out[3] = (even + g[1] * 2) * (1.0F / 24);
    out[4] = (even - g[1] * 2) * (1.0F / 24);
    out[5] = g[2];
  }
  DGN_INLINE static void input(const Vec* d, Vec* out) {
    const Vec even = mul_add(d[2], splat(-4), d[4]);
    const Vec odd = mul_add(d[1], splat(-4), d[3]);
    const Vec even2 = d[4] - d[2];
    const Vec odd2 = d[3] - d[1];
    out[0] = mul_add(d[0] - d[2], splat(4), even2);
    out[1] = even + odd;
    out[2] = even - odd;
    out[3] = mul_add(odd2, splat(2), even2);
    out[4] = mul_add(odd2, splat(-2), even2);
    out[5] = mul_add(odd2, splat(-4), d[5] - d[3]);
  }
  DGN_INLINE static void output(const Vec* m, Vec* out) {
    const Vec sum = m[1] + m[2];
    const Vec difference = m[1] - m[2];
    const Vec sum2 = m[3] + m[4];
    const Vec difference2 = m[3] - m[4];
    out[0] = m[0] + sum + sum2;
    out[1] = mul_add(difference2, splat(2), difference);
    out[2] = mul_add(sum2, splat(4), sum);
    out[3] = mul_add(difference2, splat(8), difference) + m[5];
  }
};

// Transforms a kIn x kIn tile, read by `get(y, x)`, into a kOut x kOut one, written by `put(y, x, value)`.
template <int kIn, int kOut, auto kLine>
DGN_INLINE void transform(auto get, auto put) {
  Vec half_done[kOut][kIn];
  DGN_UNROLL
  for (int x = 0; x < kIn; ++x) {
    Vec column[kIn];
    Vec result[kOut];
    DGN_UNROLL
    for (int y = 0; y < kIn; ++y) column[y] = get(y, x);
    kLine(column, result);
    DGN_UNROLL
    for (int y = 0; y < kOut; ++y) half_done[y][x] = result[y];
  }
  DGN_UNROLL
  for (int y = 0; y < kOut; ++y) {
    Vec result[kOut];
    kLine(half_done[y], result);
    DGN_UNROLL
    for (int x = 0; x < kOut; ++x) put(y, x, result[x]);
  }
}

}  // namespace

template <int kSize>
[[gnu::flatten]] void winograd_weights(const float* taps, int64_t tap_step, float* out, int64_t out_step) {
  for (int64_t c = 0; c < kPanelWidth; c += kLanes) {
    transform<3, kSize + 2, Line<kSize>::weights>(
        [&](int y, int x) { return load(taps + (y * 3 + x) * tap_step + c); },
        [&](int y, int x, Vec v) { store(out + (y * (kSize + 2) + x) * out_step + c, v); });
  }
}

template <int kSize>
[[gnu::flatten]] void winograd_input(const WinogradTile& tile) {
  constexpr int kSide = kSize + 2;
  const WinogradTile t = tile;  // A copy, which the stores cannot be thought to change.
  for_each_vector(t.channels, [&](int64_t c, int64_t lanes) {
    transform<kSide, kSide, Line<kSize>::input>(
        [&](int y, int x) { return load(t.in[y * kSide + x] + c, lanes); },
        [&](int y, int x, Vec v) { store(t.transformed + (y * kSide + x) * t.transformed_step + c, v); });
  });
}

template <int kSize>
[[gnu::flatten]] void winograd_output(const WinogradTile& tile) {
  constexpr int kSide = kSize + 2;
  const WinogradTile t = tile;
  for_each_vector(t.channels, [&](int64_t c, int64_t lanes) {
    const Vec bias = load(t.bias + c, lanes);
    transform<kSide, kSize, Line<kSize>::output>(
        [&](int y, int x) { return load(t.transformed + (y * kSide + x) * t.transformed_step + c, lanes); },
        [&](int y, int x, Vec v) {
          if (y >= t.rows || x >= t.columns) return;
          const int64_t at = y * t.out_row_step + x * t.channels + c;
          if (t.residual != nullptr) v += load(t.residual + at, lanes);
          store(t.out + at, clamped(v + bias, t.clamp), lanes);
        });
  });
}

template void winograd_weights<2>(const float*, int64_t, float*, int64_t);
template void winograd_weights<4>(const float*, int64_t, float*, int64_t);
template void winograd_input<2>(const WinogradTile&);
template void winograd_input<4>(const WinogradTile&);
template void winograd_output<2>(const WinogradTile&);
template void winograd_output<4>(const WinogradTile&);

}  // namespace dragonet::cpu::DGN_ISA
