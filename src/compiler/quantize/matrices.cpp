#include "compiler/quantize/matrices.h"

#include <cmath>

#include "backends/cpu/kernels/blocking.h"

namespace dragonet::quantize {
namespace {

const cpu::Isa& isa() { return *cpu::supported_isas().front(); }

// out += a @ b. `rows_of(row, count, depth, length, room)` gives that part of a, which it may copy into `room`.
void add_any_product(const Matrix& out, const Matrix& b, bool upper, Threads threads, auto rows_of) {
  // A panel this deep takes half of an L1.
  constexpr int64_t kDepth = 256;
  constexpr int64_t kRows = cpu::Blocking::kMaxRows;
  const int64_t most = std::min(kDepth, b.rows);
  std::vector<float> panels(cpu::panel_floats(most, b.columns));
  std::vector<float> room(threads.count() * std::min(kRows, out.rows) * most);
  for (int64_t depth = 0; depth < b.rows; depth += kDepth) {
    const int64_t length = std::min(kDepth, b.rows - depth);
    cpu::pack_panels(isa(), {b[depth], length, b.columns, b.stride, 1}, panels.data());
    threads.for_each(divide_up(out.rows, kRows), [&](int64_t task, int worker) {
      const int64_t row = task * kRows;
      const int64_t column = upper ? row : 0;
      const Matrix a = rows_of(row, std::min(kRows, out.rows - row), depth, length,
                               room.data() + worker * room.size() / threads.count());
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

}  // namespace

void add_product(const Matrix& out, const Matrix& a, const Matrix& b, Threads threads) {
  add_any_product(out, b, false, threads,
                  [&](int64_t row, int64_t count, int64_t depth, int64_t length, float* /*room*/) {
                    return a.part(row, depth, count, length);
                  });
}

void add_gram(const Matrix& out, const Matrix& a, float sign, Threads threads) {
  add_any_product(out, a, true, threads, [&](int64_t row, int64_t count, int64_t depth, int64_t length, float* room) {
    isa().transpose(a[depth] + row, a.stride, room, length, length, count);
    if (sign < 0) isa().unary("neg")(room, room, count * length, 0, 0);
    return Matrix{room, count, length};
  });
}

void add_weighted_rows(float* out, const Matrix& rows, std::span<const float> weights) {
  std::array<const float*, kRowsAtOnce + 1> terms = {out};
  std::array<float, kRowsAtOnce + 1> factors = {1};
  for (int64_t i = 0; i < rows.rows; ++i) {
    terms[i + 1] = rows[i];
    factors[i + 1] = weights[i];
  }
  isa().blend(terms.data(), factors.data(), static_cast<int>(rows.rows + 1), out, rows.columns);
}

bool factor_in_place(const Matrix& matrix, Threads threads) {
  const int64_t size = matrix.rows;
  for (int64_t first = 0; first < size; first += kRowsAtOnce) {
    const int64_t last = std::min(first + kRowsAtOnce, size);
    for (int64_t row = first; row < last; ++row) {
      std::array<float, kRowsAtOnce> weights{};
      for (int64_t i = first; i < row; ++i) weights[i - first] = -matrix[i][row];
      float* const own = matrix[row] + row;
      add_weighted_rows(own, matrix.part(first, row, row - first, size - row), weights);
      if (!(own[0] > 0)) return false;
      const float factor = 1 / std::sqrt(own[0]);
      isa().blend(&own, &factor, 1, own, size - row);
    }
    if (last < size)
      add_gram(matrix.part(last, last, size - last, size - last), matrix.part(first, last, last - first, size - last),
               -1, threads);
  }
  return true;
}

}  // namespace dragonet::quantize
