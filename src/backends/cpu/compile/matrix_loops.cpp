#include "backends/cpu/compile/matrix_loops.h"

#include "backends/cpu/kernels/blocking.h"

namespace dragonet::cpu {
namespace {

// The alias avoids a clash with cpu::Matrix.
using FloatRows = dragonet::Matrix;

const Isa& isa() { return *supported_isas().front(); }

// Computes out += a @ b. `rows_of(row, count, depth, length, buffer)` returns that block of a, which it may copy into
// `buffer`. With `upper`, blocks below the diagonal are skipped.
void add_matmul(const FloatRows& out, const FloatRows& b, bool upper, Threads threads, auto rows_of) {
  // A panel of this depth takes 16 KB, which is half of an L1 cache.
  constexpr int64_t kDepth = 256;
  constexpr int64_t kRows = Blocking::kMaxRows;
  const int64_t most = std::min(kDepth, b.rows);
  std::vector<float> panels(panel_floats(most, b.columns));
  std::vector<float> buffer(threads.count() * std::min(kRows, out.rows) * most);
  for (int64_t depth = 0; depth < b.rows; depth += kDepth) {
    const int64_t length = std::min(kDepth, b.rows - depth);
    pack_panels(isa(), {b[depth], length, b.columns, b.stride, 1}, panels.data());
    threads.for_each(divide_up(out.rows, kRows), [&](int64_t task, int worker) {
      const int64_t row = task * kRows;
      const int64_t column = upper ? row : 0;
      const FloatRows a = rows_of(row, std::min(kRows, out.rows - row), depth, length,
                                  buffer.data() + worker * buffer.size() / threads.count());
      isa().gemm({.rows = a.rows,
                  .columns = out.columns - column,
                  .depth = length,
                  .a = a.data,
                  .a_stride = a.stride,
                  .panels = panels.data() + column * length,
                  .residual = out[row] + column,
                  .out = out[row] + column,
                  .out_stride = out.stride});
    });
  }
}

class FastestLoops final : public MatrixLoops {
 public:
  void add_product(const FloatRows& out, const FloatRows& a, const FloatRows& b, Threads threads) const override {
    add_matmul(out, b, false, threads,
               [&](int64_t row, int64_t count, int64_t depth, int64_t length, float* /*buffer*/) {
                 return a.part(row, depth, count, length);
               });
  }

  void add_gram(const FloatRows& out, const FloatRows& a, float sign, Threads threads) const override {
    add_matmul(out, a, true, threads, [&](int64_t row, int64_t count, int64_t depth, int64_t length, float* buffer) {
      isa().transpose(a[depth] + row, a.stride, buffer, length, length, count);
      if (sign < 0) isa().unary("neg")(buffer, buffer, count * length, 0, 0);
      return FloatRows{buffer, count, length};
    });
  }

  void add_weighted_rows(float* out, const FloatRows& rows, std::span<const float> weights) const override {
    std::array<const float*, kMostWeightedRows + 1> terms = {out};
    std::array<float, kMostWeightedRows + 1> factors = {1};
    for (int64_t i = 0; i < rows.rows; ++i) {
      terms[i + 1] = rows[i];
      factors[i + 1] = weights[i];
    }
    isa().blend(terms.data(), factors.data(), static_cast<int>(rows.rows + 1), out, rows.columns);
  }

  void scale(std::span<float> values, float factor) const override {
    const float* row = values.data();
    isa().blend(&row, &factor, 1, values.data(), std::ssize(values));
  }

  void transpose(const FloatRows& out, const float* in, int64_t in_stride) const override {
    isa().transpose(in, in_stride, out.data, out.stride, out.columns, out.rows);
  }

  float largest_magnitude(std::span<const float> values) const override {
    const Clamp range = isa().extremes(values.data(), std::ssize(values));
    return std::max(-range.low, range.high);
  }
};

}  // namespace

const MatrixLoops& fastest_matrix_loops() {
  static const FastestLoops kLoops;
  return kLoops;
}

}  // namespace dragonet::cpu
