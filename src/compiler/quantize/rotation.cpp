#include "compiler/quantize/rotation.h"

#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

#include "ops/matmul.h"
#include "ops/movement.h"

namespace dragonet::quantize {
namespace {

constexpr int64_t kLargestBlock = 64;

// Returns a Hadamard matrix, which any integer format holds exactly, or a Hartley matrix if the size is not a power of
// two. Random signs on the rows keep a constant vector from becoming a single spike.
Result<Tensor> mixing_matrix(int64_t size) {
  DGN_LET(Tensor matrix, Tensor::allocate({DType::kFloat32, {1, size, size}}));
  std::mt19937 random(1);
  const auto count = static_cast<double>(size);
  for (int64_t i = 0; i < size; ++i) {
    const double factor = (random() % 2 == 0 ? 1 : -1) / std::sqrt(count);
    for (int64_t j = 0; j < size; ++j) {
      const double angle = 2 * std::numbers::pi * static_cast<double>(i * j) / count;
      const double hadamard = std::popcount(static_cast<uint64_t>(i & j)) % 2 == 0 ? 1 : -1;
      const bool is_power = std::has_single_bit(static_cast<uint64_t>(size));
      matrix.view().set(i * size + j, factor * (is_power ? hadamard : std::cos(angle) + std::sin(angle)));
    }
  }
  return matrix;
}

Result<Tensor> transposed_factor(const Tensor& factor) { return transformed(factor, ops::Transpose{{0, 2, 1}}); }

Matrix square_of(const Tensor& factor) {
  return {factor.view().as<float>(), factor.type.shape[1], factor.type.shape[2]};
}

}  // namespace

Result<Rotation> Rotation::of(int64_t width, const MatrixLoops& loops, int threads) {
  const int64_t block = std::gcd(width, kLargestBlock);
  Rotation rotation(loops, threads);
  DGN_LET(rotation.within_, mixing_matrix(block));
  DGN_LET(const Tensor across, mixing_matrix(width / block));
  DGN_LET(rotation.across_, transposed_factor(across));
  return rotation;
}

Result<Tensor> Rotation::of_rows(const Tensor& matrix, std::span<const float> gains) const {
  constexpr int64_t kRowsInCache = 16;
  const Matrix across = square_of(across_);
  const Matrix within = square_of(within_);
  const int64_t rows = matrix.type.shape[0];
  const int64_t block = within.rows;
  const int64_t width = across.rows * block;
  DGN_LET(Tensor result, Tensor::allocate(matrix.type));
  Threads(threads_).for_each(divide_up(rows, kRowsInCache), [&](int64_t task, int /*worker*/) {
    const int64_t first = task * kRowsInCache;
    const int64_t count = std::min(kRowsInCache, rows - first);
    std::vector<float> scaled(count * width);
    std::vector<float> mixed(count * width);
    for (int64_t row = 0; row < count; ++row) {
      std::ranges::transform(std::span(matrix.view().as<float>() + (first + row) * width, width), gains,
                             &scaled[row * width], std::multiplies());
    }
    loops_->add_product({mixed.data(), count * across.rows, block}, {scaled.data(), count * across.rows, block}, within,
                        Threads(1));
    for (int64_t row = 0; row < count; ++row) {
      loops_->add_product({result.view().as<float>() + (first + row) * width, across.rows, block}, across,
                          {&mixed[row * width], across.rows, block}, Threads(1));
    }
  });
  return result;
}

Result<Tensor> Rotation::of_columns(const Tensor& matrix) const {
  constexpr int64_t kColumnsInCache = 64;
  DGN_LET(const Tensor turned, transposed_factor(within_));
  const Matrix across = square_of(across_);
  const Matrix within = square_of(turned);
  const int64_t block = within.rows;
  const int64_t width = across.rows * block;
  const int64_t columns = matrix.type.elements() / width;
  DGN_LET(Tensor result, Tensor::allocate(matrix.type));
  const Matrix in{matrix.view().as<float>(), width, columns};
  const Matrix out{result.view().as<float>(), width, columns};
  Threads(threads_).for_each(divide_up(columns, kColumnsInCache), [&](int64_t task, int /*worker*/) {
    const int64_t first = task * kColumnsInCache;
    const int64_t count = std::min(kColumnsInCache, columns - first);
    std::vector<float> memory(width * count);
    const Matrix mixed{memory.data(), width, count};
    for (int64_t row = 0; row < width; row += block)
      loops_->add_product(mixed.part(row, 0, block, count), within, in.part(row, first, block, count), Threads(1));
    // Each iteration mixes the rows that have the same position within their blocks.
    for (int64_t row = 0; row < block; ++row) {
      loops_->add_product({out[row] + first, across.rows, count, block * columns}, across,
                          {mixed[row], across.rows, count, block * count}, Threads(1));
    }
  });
  return result;
}

Result<ValueId> Rotation::add_nodes(Graph& graph, ValueId x, bool back, const Origin& origin) const {
  const Shape shape = graph.type(x).shape;
  const int64_t blocks = across_.type.shape[1];
  const int64_t block = within_.type.shape[1];
  const int64_t rows = shape.product() / shape.back();
  // With three axes these matmuls do not become linear layers, so their constants are never quantized as weights.
  DGN_LET(const Tensor within, back ? transposed_factor(within_) : within_);
  DGN_LET(x, graph.add(ops::Reshape{{1, rows * blocks, block}}, {x}, origin));
  DGN_LET(x, graph.add(ops::MatMul{}, {x, graph.add_constant(within)}, origin));
  DGN_LET(const Tensor across, back ? transposed_factor(across_) : across_);
  DGN_LET(x, graph.add(ops::Reshape{{rows, blocks, block}}, {x}, origin));
  DGN_LET(x, graph.add(ops::MatMul{}, {graph.add_constant(across), x}, origin));
  return graph.add(ops::Reshape{shape}, {x}, origin);
}

}  // namespace dragonet::quantize
