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

 private:
  int64_t products_, rows_, columns_;
  int64_t row_blocks_, column_blocks_ = 1;
  bool columns_outermost_;
};

// A whole layer's product, from which `part` cuts a block's. It leaves the input to the caller.
struct LayerProduct {
  LayerProduct(const KernelCall& call, const WeightLayout& layout, const float* panels, Clamp clamp);
  Gemm part(const Blocking::Block& block) const;

  Gemm whole;
};

}  // namespace dragonet::cpu
