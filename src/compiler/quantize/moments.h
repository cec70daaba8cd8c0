#pragma once

#include "compiler/graph/graph.h"
#include "compiler/quantize/matrices.h"

namespace dragonet::quantize {

// The means and covariances of the inputs that a layer's weights meet, in the order of a channels-last row of weights.
class LayerMoments {
 public:
  // Some of the weights: the rows of one group, along a stretch of the depth.
  struct Part {
    int64_t group, first, size;
    std::vector<double> sums;
    std::vector<float> products;  // The upper triangle of [size][size].
  };

  // `node` is a linear or a convolution that is not transposed. With `has_outliers`, as in a Recipe, the rows are
  // a decoder's tokens, which do not count alike.
  LayerMoments(const Graph& graph, const Node& node, bool has_outliers);

  // Takes in one use of the weight, with its input in several calls.
  void add(const Node& node, std::span<const Tensor> inputs, const MatrixLoops& loops, Threads threads);

  int64_t count() const { return count_; }
  // What the sums and the products are to be divided by.
  double total_importance() const { return total_importance_; }
  std::vector<Part> parts;

 private:
  // Adds a row to the sums, and scales it for the products.
  void weigh_row(std::span<float> row, bool is_first, const MatrixLoops& loops);
  void add_rows(const Matrix& rows, const MatrixLoops& loops, Threads threads);

  Shape weight_;
  int64_t groups_, depth_;
  bool has_outliers_;
  int64_t count_ = 0;
  double total_importance_ = 0;
};

}  // namespace dragonet::quantize
