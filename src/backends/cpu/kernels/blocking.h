#pragma once

#include "backends/cpu/kernels/kernel.h"

namespace dragonet::cpu {

// Divides the outputs of `products` matrix products of one size into tasks. Depth is never divided, so results are
// the same on any number of threads.
class Blocking {
 public:
  // Weights are read once per block of rows, so 16 tiles make their trip from memory a small part of the work.
  static constexpr int64_t kMaxRows = int64_t{16} * kTileRows;

  struct Block {
    int64_t product, row, rows, column, columns;
  };

  Blocking(int64_t products, int64_t rows, int64_t columns, int64_t depth, int threads);

  int64_t tasks() const { return products_ * row_blocks_ * column_blocks_; }
  Block operator[](int64_t task) const;

  // Calls `body(block)` for the blocks of the rows from `first` up to `last`, on the calling thread.
  void for_rows(int64_t first, int64_t last, const auto& body) const {
    const Blocking part(products_, last - first, columns_, 1, 1);
    for (int64_t task = 0; task < part.tasks(); ++task) {
      Block block = part[task];
      block.row += first;
      body(block);
    }
  }

 private:
  int64_t products_, rows_, columns_;
  int64_t row_blocks_, column_blocks_ = 1, column_unit_ = kPanelWidth;
  bool columns_outermost_;
};

// A whole layer's product, from which `part` cuts a block's. It leaves the input to the caller.
struct LayerProduct {
  LayerProduct(const KernelCall& call, const WeightLayout& layout, const void* panels, Clamp clamp,
               int64_t weight_bytes = 4);
  Gemm part(const Blocking::Block& block) const;

  Gemm whole;
  int64_t weight_bytes;
};

}  // namespace dragonet::cpu
