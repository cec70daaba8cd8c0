#include "compiler/quantize/weight_rounding.h"

#include <cmath>
#include <limits>
#include <numeric>

#include "ops/movement.h"

namespace dragonet::quantize {
namespace {

constexpr int64_t kBlock = QuantizedWeight::kBlock;
constexpr int kLargestMultiplier = 16;
constexpr float kSmallestScale = 1e-12F;

// 8 bits leave out -128, so that negating a weight never overflows.
float nearest_code(float steps, int64_t bits) {
  return std::clamp(steps, bits == 8 ? -127.0F : -8.0F, bits == 8 ? 127.0F : 7.0F) + kRounder - kRounder;
}

float largest_magnitude(std::span<const float> values) {
  float largest = 0;
  for (const float value : values) largest = std::max(largest, std::fabs(value));
  return largest;
}

// The squared error of 4 bits, counting each weight by the variance of its input.
float error_of(std::span<const float> weights, const float* variances, float step) {
  float total = 0;
  for (size_t k = 0; k < weights.size(); ++k) {
    const float error = weights[k] - nearest_code(weights[k] * (1 / step), 4) * step;
    total += error * error * variances[k];
  }
  return total;
}

// With so few steps it pays to clip the largest weights.
float best_4_bit_step(std::span<const float> weights, const float* variances) {
  const float widest = std::max(largest_magnitude(weights) / 7, kSmallestScale);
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

// Returns the row's scale.
float choose_multipliers(std::span<const float> row, const float* variances, uint8_t* multipliers) {
  const float scale = std::max(largest_magnitude(row) / 7.5F / kLargestMultiplier, kSmallestScale);
  for (int64_t first = 0; first < std::ssize(row); first += kBlock) {
    const std::span<const float> block = row.subspan(first, kBlock);
    const int widest =
        std::clamp(static_cast<int>(std::ceil(largest_magnitude(block) / 7 / scale)), 1, kLargestMultiplier);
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

// `variances` are [group][depth].
Result<QuantizedWeight> with_scales(const Tensor& weight, const WeightFormat& format,
                                    std::span<const float> variances) {
  QuantizedWeight result{format.bits};
  DGN_LET(result.codes, Tensor::allocate({DType::kInt8, weight.type.shape}));
  const int64_t depth = result.depth();
  const int64_t rows_per_group = result.rows() / (std::ssize(variances) / depth);
  result.bias_shifts.resize(result.rows());
  if (format.blocks) result.multipliers.resize(result.rows() * depth / kBlock);
  for (int64_t row = 0; row < result.rows(); ++row) {
    const std::span<const float> own(weight.view().as<float>() + row * depth, depth);
    const float* importance = variances.data() + row / rows_per_group * depth;
    if (format.blocks) {
      result.scales.push_back(choose_multipliers(own, importance, result.multipliers.data() + row * depth / kBlock));
    } else {
      result.scales.push_back(format.bits == 4 ? best_4_bit_step(own, importance)
                                               : std::max(largest_magnitude(own) / 127, kSmallestScale));
    }
  }
  return result;
}

void round_to_nearest(const float* weights, QuantizedWeight& result) {
  auto* codes = result.codes.view().as<int8_t>();
  for (int64_t row = 0, depth = result.depth(); row < result.rows(); ++row) {
    for (int64_t i = row * depth; i < (row + 1) * depth; ++i) {
      const float step = result.scales[row] * static_cast<float>(result.multiplier(i));
      codes[i] = static_cast<int8_t>(nearest_code(weights[i] / step, result.bits));
    }
  }
}

// One part's covariances, made ready for rounding.
class Compensator {
 public:
  // Writes each input's variance, with what is added for safety, to `variances`.
  Compensator(LayerMoments::Part& part, int64_t count, float* variances, Threads threads)
      : part_(part), order_(part.size), threads_(threads) {
    const int64_t size = part.size;
    const auto rows = static_cast<double>(std::max<int64_t>(count, 1));
    for (const double sum : part.sums) means_.push_back(static_cast<float>(sum / rows));
    const Matrix products{part.products.data(), size, size};
    const auto covariance = [&](int64_t i, int64_t j) {
      return products[std::min(i, j)][std::max(i, j)] / static_cast<float>(rows) -
             kTrustInMeans * means_[i] * means_[j];
    };
    double typical = 0;
    for (int64_t i = 0; i < size; ++i)
      typical += std::sqrt(std::max(covariance(i, i), 0.0F)) / static_cast<double>(size);
    // With fewer rows than inputs, some directions seem never to occur, and errors would be pushed into them.
    const double doubt = (0.01 + static_cast<double>(size) / rows) * typical * typical + 1e-30;
    for (int64_t i = 0; i < size; ++i)
      variances[i] = static_cast<float>(std::max(covariance(i, i), 0.0F) * 1.001 + doubt);
    // Rounding goes from the last to the first, so that the weights that matter most have the most to make up for them.
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, {}, [&](int64_t i) { return variances[i]; });
    factor_.resize(size * size);
    for (int64_t i = 0; i < size; ++i) {
      for (int64_t j = i; j < size; ++j)
        factor_[i * size + j] = i == j ? variances[order_[i]] : covariance(order_[i], order_[j]);
    }
    part.products = {};
    const Matrix factor{factor_.data(), size, size};
    if (!factor_in_place(factor, threads)) std::ranges::fill(factor_, 0);
    for (int64_t i = 0; i < size; ++i) {
      for (int64_t j = size - 1; j > i && factor[i][i] > 0; --j) factor[i][j] /= factor[i][i];
    }
  }

  // The output's squared error is the sum over i of (error[i] + the sum over j > i of factor[i][j] * error[j])^2, each
  // times a constant. So weight i aims at its own value plus that inner sum.
  void round(const float* weights, int64_t rows, QuantizedWeight& result) {
    const int64_t size = part_.size;
    const int64_t depth = result.depth();
    const int64_t first_row = part_.group * rows;
    const Matrix factor{factor_.data(), size, size};
    auto* codes = result.codes.view().as<int8_t>();
    // Row i holds input i's inner sums until it is rounded, and then its errors.
    std::vector<float> memory(size * rows);
    const Matrix errors{memory.data(), size, rows};
    for (int64_t last = size, first = 0; last > 0; last = first) {
      first = std::max<int64_t>(last - kRowsAtOnce, 0);
      for (int64_t i = last - 1; i >= first; --i) {
        add_weighted_rows(errors[i], errors.part(i + 1, 0, last - i - 1, rows), {factor[i] + i + 1, factor[i] + last});
        for (int64_t row = 0; row < rows; ++row) {
          const int64_t at = (first_row + row) * depth + part_.first + order_[i];
          const float step = result.scales[first_row + row] * static_cast<float>(result.multiplier(at));
          const float code = nearest_code((weights[at] + errors[i][row]) / step, result.bits);
          codes[at] = static_cast<int8_t>(code);
          errors[i][row] = weights[at] - code * step;
          result.bias_shifts[first_row + row] += kTrustInMeans * errors[i][row] * means_[order_[i]];
        }
      }
      add_product(errors.part(0, 0, first, rows), factor.part(0, first, first, last - first),
                  errors.part(first, 0, last - first, rows), threads_);
    }
  }

 private:
  // Other inputs have other means, so the rounding takes on a part of the mean error too.
  static constexpr float kTrustInMeans = 0.9F;

  const LayerMoments::Part& part_;
  std::vector<int64_t> order_;
  std::vector<float> means_, factor_;
  Threads threads_;
};

}  // namespace

Result<Tensor> channels_last(const Tensor& weight) {
  const int rank = weight.type.rank();
  if (rank == 2) return weight;
  return transformed(weight, ops::Transpose{Dims{0} + Dims::iota(rank).slice(2, rank) + Dims{1}});
}

Result<std::vector<QuantizedWeight>> round_weight(const Tensor& weight, std::span<const WeightFormat> formats,
                                                  LayerMoments* moments, Threads threads) {
  DGN_LET(const Tensor rows, channels_last(weight));
  const int64_t depth = rows.type.elements() / rows.type.shape[0];
  const int64_t groups = moments != nullptr ? moments->parts.back().group + 1 : 1;
  std::vector<float> variances(groups * depth, 1);
  std::vector<Compensator> compensators;
  for (LayerMoments::Part& part : moments != nullptr ? std::span(moments->parts) : std::span<LayerMoments::Part>())
    compensators.emplace_back(part, moments->count(), variances.data() + part.group * depth + part.first, threads);
  std::vector<QuantizedWeight> results;
  for (const WeightFormat& format : formats) {
    DGN_LET(QuantizedWeight result, with_scales(rows, format, variances));
    if (compensators.empty()) round_to_nearest(rows.view().as<float>(), result);
    for (Compensator& compensator : compensators)
      compensator.round(rows.view().as<float>(), result.rows() / groups, result);
    results.push_back(std::move(result));
  }
  return results;
}

}  // namespace dragonet::quantize
