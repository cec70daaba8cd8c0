#include "compiler/quantize/weight_quantization.h"

#include <cmath>
#include <limits>
#include <numeric>

#include "ops/movement.h"

namespace dragonet::quantize {
namespace {

constexpr int64_t kBlock = QuantizedWeight::kBlock;
constexpr int kLargestMultiplier = 16;
constexpr float kSmallestScale = 1e-12F;
// Loops of this fixed length are vectorized by the compiler.
constexpr int64_t kSideBySide = 8;

// Rounds a weight that is already divided by its scale. 8 bits leave out -128, so that negating a weight never
// overflows.
float nearest_level(float scaled, int64_t bits) {
  // Clamping after rounding keeps the code free of branches.
  const float rounded = scaled + kRounder - kRounder;
  const float least = bits == 8 ? -127.0F : -8.0F;
  const float most = bits == 8 ? 127.0F : 7.0F;
  const float raised = rounded > least ? rounded : least;
  return raised < most ? raised : most;
}

// Returns the squared error of 4-bit quantization, with each weight's error multiplied by the variance of its input.
float error_of(std::span<const float> weights, const float* variances, float scale) {
  std::array<float, kSideBySide> totals{};
  const auto add = [&, inverse = 1 / scale](size_t k, size_t lane) {
    const float error = weights[k] - nearest_level(weights[k] * inverse, 4) * scale;
    totals[lane] += error * error * variances[k];
  };
  size_t k = 0;
  for (; k + kSideBySide <= weights.size(); k += kSideBySide) {
    for (size_t lane = 0; lane < kSideBySide; ++lane) add(k + lane, lane);
  }
  for (; k < weights.size(); ++k) add(k, 0);
  return std::accumulate(totals.begin(), totals.end(), 0.0F);
}

// Searches for a row's 4-bit scale. With only 16 levels, it pays to clip the largest weights.
float best_4_bit_scale(std::span<const float> weights, const float* variances, const MatrixLoops& loops) {
  const float widest = std::max(loops.largest_magnitude(weights) / 7, kSmallestScale);
  float best = widest;
  float least = std::numeric_limits<float>::infinity();
  for (const float share : {1.0F, 0.9F, 0.8F, 0.7F, 0.6F, 0.5F, 0.4F}) {
    const float error = error_of(weights, variances, widest * share);
    if (error >= least) break;
    least = error;
    best = widest * share;
  }
  return best;
}

// Chooses the multiplier of each block in a row, and returns the row's scale.
float choose_multipliers(std::span<const float> row, const float* variances, uint8_t* multipliers,
                         const MatrixLoops& loops) {
  const float scale = std::max(loops.largest_magnitude(row) / 7.5F / kLargestMultiplier, kSmallestScale);
  for (int64_t first = 0; first < std::ssize(row); first += kBlock) {
    const std::span<const float> block = row.subspan(first, kBlock);
    const int widest =
        std::clamp(static_cast<int>(std::ceil(loops.largest_magnitude(block) / 7 / scale)), 1, kLargestMultiplier);
    float least = std::numeric_limits<float>::infinity();
    for (int multiplier = widest; multiplier >= std::max(widest * 2 / 3, 1); --multiplier) {
      const float error = error_of(block, variances + first, scale * static_cast<float>(multiplier));
      if (error >= least && multiplier < widest) continue;
      least = error;
      multipliers[first / kBlock] = multiplier;
    }
  }
  return scale;
}

// Returns a weight with its scales chosen and its values not yet set. `variances` has the shape [group][K].
Result<QuantizedWeight> with_scales(const Tensor& weight, const WeightFormat& format, std::span<const float> variances,
                                    const MatrixLoops& loops, Threads threads) {
  QuantizedWeight result{format.bits};
  DGN_LET(result.values, Tensor::allocate({DType::kInt8, weight.type.shape}));
  const int64_t depth = result.depth();
  const int64_t rows_per_group = result.rows() / (std::ssize(variances) / depth);
  result.bias_shifts.resize(result.rows());
  if (format.blocks) result.multipliers.resize(result.rows() * depth / kBlock);
  result.scales.resize(result.rows());
  threads.for_ranges(result.rows(), depth, [&](int64_t first, int64_t last, int /*worker*/) {
    for (int64_t row = first; row < last; ++row) {
      const std::span<const float> own(weight.view().as<float>() + row * depth, depth);
      const float* importance = variances.data() + row / rows_per_group * depth;
      if (format.blocks) {
        result.scales[row] =
            choose_multipliers(own, importance, result.multipliers.data() + row * depth / kBlock, loops);
      } else {
        result.scales[row] = format.bits == 4 ? best_4_bit_scale(own, importance, loops)
                                              : std::max(loops.largest_magnitude(own) / 127, kSmallestScale);
      }
    }
  });
  return result;
}

void round_to_nearest(const float* weights, QuantizedWeight& result) {
  auto* quantized = result.values.view().as<int8_t>();
  const int64_t bits = result.bits;
  const int64_t depth = result.depth();
  const int64_t run = result.multipliers.empty() ? depth : kBlock;
  for (int64_t first = 0, count = result.rows() * depth; first < count; first += run) {
    const float scale = result.scales[first / depth] * static_cast<float>(result.multiplier(first));
    for (int64_t i = first; i < first + run; ++i)
      quantized[i] = static_cast<int8_t>(nearest_level(weights[i] / scale, bits));
  }
}

// Quantizes one input's weights in kSideBySide rows. On entry, `errors` holds the compensation for each weight. On
// return, `weights` holds the quantized values and `errors` their errors.
void quantize_side_by_side(float* __restrict weights, float* __restrict errors, const float* __restrict scales,
                           float* __restrict shifts, float mean, int64_t bits) {
  for (int64_t i = 0; i < kSideBySide; ++i) {
    const float level = nearest_level((weights[i] + errors[i]) / scales[i], bits);
    errors[i] = weights[i] - level * scales[i];
    shifts[i] += errors[i] * mean;
    weights[i] = level;
  }
}

// Runs GPTQ for one part of a layer's moments. The constructor factors the covariance matrix.
class GptqSolver {
 public:
  // Writes each input's variance, including the damping, to `variances`.
  GptqSolver(LayerMoments::Part& part, const LayerMoments& moments, float* variances, const MatrixLoops& loops,
             Threads threads)
      : part_(part), order_(part.size), loops_(loops), threads_(threads) {
    const int64_t size = part.size;
    const auto rows = static_cast<double>(std::max<int64_t>(moments.count(), 1));
    const double total = moments.total_importance() > 0 ? moments.total_importance() : 1;
    for (const double sum : part.sums) means_.push_back(static_cast<float>(sum / total));
    const Matrix products{part.products.data(), size, size};
    const auto covariance = [&](int64_t i, int64_t j) {
      return products[std::min(i, j)][std::max(i, j)] / static_cast<float>(total) -
             kTrustInMeans * means_[i] * means_[j];
    };
    double typical = 0;
    for (int64_t i = 0; i < size; ++i)
      typical += std::sqrt(std::max(covariance(i, i), 0.0F)) / static_cast<double>(size);
    // This is GPTQ's damping. It grows when there are few rows for the inputs, since some directions then seem never to
    // occur, and errors would be pushed into them.
    const double damping = (0.01 + static_cast<double>(size) / rows) * typical * typical + 1e-30;
    for (int64_t i = 0; i < size; ++i)
      variances[i] = static_cast<float>(std::max(covariance(i, i), 0.0F) * 1.001 + damping);
    // Quantization goes from the last input to the first. So the inputs with the most variance are quantized first, and
    // have the most weights left to compensate for them (GPTQ's activation order).
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, {}, [&](int64_t i) { return variances[i]; });
    factor_.resize(size * size);
    for (int64_t i = 0; i < size; ++i) {
      for (int64_t j = i; j < size; ++j)
        factor_[i * size + j] = i == j ? variances[order_[i]] : covariance(order_[i], order_[j]);
    }
    part.products = {};
    const Matrix factor{factor_.data(), size, size};
    if (!factor_in_place(factor, loops, threads)) std::ranges::fill(factor_, 0);
    for (int64_t i = 0; i < size; ++i) {
      for (int64_t j = size - 1; j > i && factor[i][i] > 0; --j) factor[i][j] /= factor[i][i];
    }
  }

  // The output's squared error is the sum over i of (error[i] + the sum over j > i of factor[i][j] * error[j])^2, each
  // times a constant. So weight i aims at its own value plus that inner sum.
  void quantize(const float* weights, int64_t rows, QuantizedWeight& result) const {
    const int64_t parts = divide_up(rows, kMostRows);
    (parts > 1 ? threads_ : Threads(1)).for_each(parts, [&](int64_t part, int /*worker*/) {
      const int64_t first = part * kMostRows;
      quantize_rows(weights, part_.group * rows + first, std::min(kMostRows, rows - first), result,
                    parts > 1 ? Threads(1) : threads_);
    });
  }

 private:
  // Rows are independent, and this many are quantized together.
  static constexpr int64_t kMostRows = 256;

  void quantize_rows(const float* weights, int64_t first_row, int64_t rows, QuantizedWeight& result,
                     Threads threads) const {
    const int64_t size = part_.size;
    const int64_t depth = result.depth();
    const int64_t stride = round_up(rows, kSideBySide);
    const Matrix factor{const_cast<float*>(factor_.data()), size, size};
    // `own` is transposed to [input][row]. It holds the weights at first, and the quantized values afterwards.
    std::vector<float> own(size * stride);
    loops_.transpose({own.data(), size, rows, stride}, weights + first_row * depth + part_.first, depth);
    const int64_t blocks = result.multipliers.empty() ? 1 : depth / kBlock;
    std::vector<float> scales(blocks * stride, 1);
    for (int64_t i = 0; i < rows * blocks; ++i) {
      const int64_t row = first_row + i / blocks;
      scales[i % blocks * stride + i / blocks] =
          result.scales[row] * static_cast<float>(result.multiplier(row * depth + i % blocks * kBlock));
    }
    // Row i holds input i's inner sums until that input is quantized, and its errors afterwards.
    std::vector<float> memory(size * stride);
    const Matrix errors{memory.data(), size, rows, stride};
    std::vector<float> shifts(stride);
    for (int64_t last = size, first = 0; last > 0; last = first) {
      first = std::max<int64_t>(last - kRowsAtOnce, 0);
      for (int64_t i = last - 1; i >= first; --i) {
        loops_.add_weighted_rows(errors[i], errors.part(i + 1, 0, last - i - 1, rows),
                                 {factor[i] + i + 1, factor[i] + last});
        const int64_t block = blocks > 1 ? (part_.first + order_[i]) / kBlock : 0;
        for (int64_t row = 0; row < stride; row += kSideBySide) {
          quantize_side_by_side(&own[order_[i] * stride + row], errors[i] + row, &scales[block * stride + row],
                                &shifts[row], kTrustInMeans * means_[order_[i]], result.bits);
        }
      }
      loops_.add_product(errors.part(0, 0, first, rows), factor.part(0, first, first, last - first),
                         errors.part(first, 0, last - first, rows), threads);
    }
    loops_.transpose({memory.data(), rows, size}, own.data(), stride);
    for (int64_t row = 0; row < rows; ++row) {
      result.bias_shifts[first_row + row] += shifts[row];
      std::copy_n(&memory[row * size], size,
                  result.values.view().as<int8_t>() + (first_row + row) * depth + part_.first);
    }
  }

  // Unseen inputs have other means, so bias correction takes only this share of the mean error, and GPTQ the rest.
  static constexpr float kTrustInMeans = 0.9F;

  const LayerMoments::Part& part_;
  std::vector<int64_t> order_;
  std::vector<float> means_, factor_;
  const MatrixLoops& loops_;
  Threads threads_;
};

}  // namespace

Result<Tensor> channels_last(const Tensor& weight) {
  const int rank = weight.type.rank();
  if (rank == 2) return weight;
  return transformed(weight, ops::Transpose{Dims{0} + Dims::iota(rank).slice(2, rank) + Dims{1}});
}

Result<std::vector<QuantizedWeight>> quantize_weight(const Tensor& weight, std::span<const WeightFormat> formats,
                                                     LayerMoments* moments, const MatrixLoops& loops, Threads threads) {
  DGN_LET(const Tensor rows, channels_last(weight));
  const int64_t depth = rows.type.elements() / rows.type.shape[0];
  const int64_t groups = moments != nullptr ? moments->parts.back().group + 1 : 1;
  std::vector<float> variances(groups * depth, 1);
  std::vector<GptqSolver> solvers;
  for (LayerMoments::Part& part : moments != nullptr ? std::span(moments->parts) : std::span<LayerMoments::Part>())
    solvers.emplace_back(part, *moments, variances.data() + part.group * depth + part.first, loops, threads);
  std::vector<QuantizedWeight> results;
  for (const WeightFormat& format : formats) {
    DGN_LET(QuantizedWeight result, with_scales(rows, format, variances, loops, threads));
    if (solvers.empty()) round_to_nearest(rows.view().as<float>(), result);
    for (const GptqSolver& solver : solvers) solver.quantize(rows.view().as<float>(), result.rows() / groups, result);
    results.push_back(std::move(result));
  }
  return results;
}

}  // namespace dragonet::quantize
