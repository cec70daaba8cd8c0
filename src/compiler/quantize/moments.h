// Collects the statistics of a layer's inputs that GPTQ and bias correction need.
#pragma once

#include "compiler/graph/graph.h"
#include "compiler/quantize/matrices.h"

namespace dragonet::quantize {

// Accumulates the first and second moments of the inputs that a layer's weights are multiplied with. The second moments
// are GPTQ's Hessian. Inputs are ordered as in a channels-last row of weights.
class LayerMoments {
 public:
  // The moments for one convolution group, and `size` consecutive inputs of the reduction dimension from `first` on.
  struct Part {
    int64_t group, first, size;
    std::vector<double> sums;
    std::vector<float> products;  // The upper triangle of [size][size].
  };

  // `node` is a linear layer, or a convolution that is not transposed. With `has_outliers` (see Recipe), the input rows
  // are a decoder's tokens, and are weighted by their importance.
  LayerMoments(const Graph& graph, const Node& node, bool has_outliers);

  // Adds one use of the weight. `inputs` holds the node's input from each of several calls.
  void add(const Node& node, std::span<const Tensor> inputs, const MatrixLoops& loops, Threads threads);

  int64_t count() const { return count_; }
  // Returns the total weight of the rows, by which the sums and the products must be divided.
  double total_importance() const { return total_importance_; }
  std::vector<Part> parts;

 private:
  // Adds a row to the sums, and scales it in place by the root of its importance for the products.
  void weigh_row(std::span<float> row, bool is_first, const MatrixLoops& loops);
  void add_rows(const Matrix& rows, const MatrixLoops& loops, Threads threads);

  Shape weight_;
  int64_t groups_, depth_;
  bool has_outliers_;
  int64_t count_ = 0;
  double total_importance_ = 0;
};

}  // namespace dragonet::quantize
