#include "backends/cpu/kernels/blocking.h"

#include "ops/matmul.h"

namespace dragonet::cpu {
namespace {

// With fewer rows in a block, fetching and arranging the weights takes over a tenth of a task.
constexpr int64_t kLeastRows = int64_t{8} * kTileRows;

}  // namespace

Blocking::Blocking(int64_t matmuls, int64_t rows, int64_t columns, int64_t depth, int threads)
    : matmuls_(matmuls),
      rows_(rows),
      columns_(columns),
      row_blocks_(divide_up(rows, kMaxRows)),
      // A worker takes neighbouring tasks. Each worker should read its own part of the larger operand, and share the
      // smaller. But weights that fit in half of the cache are always shared, so that rows stay on the core that
      // computed them in the previous layer.
      columns_outermost_(columns > rows && (columns * depth > cache_bytes() / 8 || rows < kLeastRows * threads)) {
  // Four tasks for each thread let a fast core help a slow one. But a task should take longer than handing it over,
  // which is about 3 us, or 1e5 multiply-adds.
  const double worthwhile = static_cast<double>(matmuls * rows * columns) * static_cast<double>(depth) / 1e5;
  const auto wanted = threads == 1 ? 1 : static_cast<int64_t>(std::clamp(worthwhile, 1.0, 4.0 * threads));
  const int64_t each = divide_up(wanted, matmuls);
  if (each == 1) return;
  if (!columns_outermost_) {
    row_blocks_ = std::max(row_blocks_, std::min(round_up(std::max(row_blocks_, each), threads), rows / kLeastRows));
  }
  if (columns_outermost_ || row_blocks_ < threads) {
    // Column blocks consist of whole tiles. If there are too few tiles to share evenly, each thread gets one block.
    const int64_t tile = supported_isas().front()->tile_panels * kPanelWidth;
    const int64_t most = round_up(divide_up(each, row_blocks_), threads);
    if (columns >= 4 * tile * threads) column_unit_ = tile;
    column_blocks_ = std::min<int64_t>(column_unit_ == tile ? most : threads, divide_up(columns, column_unit_));
  }
}

Blocking::Block Blocking::operator[](int64_t task) const {
  const int64_t within = task % (row_blocks_ * column_blocks_);
  const int64_t row_block = columns_outermost_ ? within % row_blocks_ : within / column_blocks_;
  const int64_t column_block = columns_outermost_ ? within / row_blocks_ : within % column_blocks_;
  // Edges fall on whole tiles and panels.
  const auto edge = [](int64_t block, int64_t blocks, int64_t size, int64_t unit) {
    const int64_t units = divide_up(size, unit);
    return std::min(size, (units / blocks * block + std::min(block, units % blocks)) * unit);
  };
  const int64_t row = edge(row_block, row_blocks_, rows_, kTileRows);
  const int64_t column = edge(column_block, column_blocks_, columns_, column_unit_);
  return {task / (row_blocks_ * column_blocks_), row, edge(row_block + 1, row_blocks_, rows_, kTileRows) - row, column,
          edge(column_block + 1, column_blocks_, columns_, column_unit_) - column};
}

LayerMatmul::LayerMatmul(const KernelCall& call, const WeightLayout& layout, const void* panels, Clamp clamp,
                         int64_t weight_bytes)
    : whole{.columns = layout.columns,
            .depth = layout.depth,
            .panels = panels,
            .bias = call.input(ops::kBias),
            .residual = call.input(ops::kResidual),
            .out = call.output(),
            .out_stride = layout.groups * layout.columns,
            .clamp = clamp},
      weight_bytes(weight_bytes) {}

Gemm LayerMatmul::part(const Blocking::Block& block) const {
  const int64_t channel = block.matmul * whole.columns + block.column;
  const int64_t offset = block.row * whole.out_stride + channel;
  Gemm gemm = whole;
  gemm.rows = block.rows;
  gemm.columns = block.columns;
  gemm.panels = static_cast<const std::byte*>(whole.panels) +
                weight_bytes * (block.matmul * panel_floats(whole.depth, whole.columns) + block.column * whole.depth);
  gemm.bias += channel;
  gemm.out += offset;
  if (gemm.residual != nullptr) gemm.residual += offset;
  return gemm;
}

}  // namespace dragonet::cpu
