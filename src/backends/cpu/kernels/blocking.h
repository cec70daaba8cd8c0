#pragma once

#include "backends/cpu/kernels/kernel.h"

namespace dragonet::cpu {

// Divides the outputs of `matmuls` matmuls of one size into tasks. K is never divided, so results are the same on any
// number of threads.
class Blocking {
 public:
  // Weights are read once for each block of rows. With 16 tiles to a block, reading them is a small part of the work.
  static constexpr int64_t kMaxRows = int64_t{16} * kTileRows;

  struct Block {
    int64_t matmul, row, rows, column, columns;
  };

  Blocking(int64_t matmuls, int64_t rows, int64_t columns, int64_t depth, int threads);

  int64_t tasks() const { return matmuls_ * row_blocks_ * column_blocks_; }
  Block operator[](int64_t task) const;

  // Calls `body(block)` for the blocks of the rows from `first` up to `last`, on the calling thread.
  void for_rows(int64_t first, int64_t last, const auto& body) const {
    const Blocking part(matmuls_, last - first, columns_, 1, 1);
    for (int64_t task = 0; task < part.tasks(); ++task) {
      Block block = part[task];
      block.row += first;
      body(block);
    }
  }

 private:
  int64_t matmuls_, rows_, columns_;
  int64_t row_blocks_, column_blocks_ = 1, column_unit_ = kPanelWidth;
  bool columns_outermost_;
};

// The matmul of a whole layer. `part` returns the Gemm for one block, in which the caller must still set the input.
struct LayerMatmul {
  LayerMatmul(const KernelCall& call, const WeightLayout& layout, const void* panels, Clamp clamp,
              int64_t weight_bytes = 4);
  Gemm part(const Blocking::Block& block) const;

  Gemm whole;
  int64_t weight_bytes;
};

}  // namespace dragonet::cpu
