#include "compiler/quantize/moments.h"

#include <cmath>
#include <numbers>
#include <numeric>

#include "compiler/graph/layers.h"
#include "ops/conv.h"

namespace dragonet::quantize {
namespace {

// The second moments of this many inputs take 100 MB. A layer with more inputs is split into several parts.
constexpr int64_t kMostInputs = 5120;

// Writes the inputs of one output pixel to `row`, as [group][tap][channel].
void gather_patch(const ops::Conv& conv, const ops::Image& filter, const Tensor& x, const ops::Image& out,
                  int64_t index, float* row) {
  const ops::Image in(x.type.shape, false);
  const int64_t depth = filter.pixels() * filter.channels;
  std::fill_n(row, conv.groups * depth, 0.0F);
  const auto taps = conv.window.taps(out.point(index % out.pixels()), filter.size, in.size);
  for (int64_t c = 0; c < in.channels; ++c) {
    const float* plane = x.view().as<float>() + in.offset(index / out.pixels(), c, 0);
    float* own = row + c / filter.channels * depth + c % filter.channels;
    ops::for_each_tap(taps, [&](const ops::Image::Point& tap, const ops::Image::Point& position) {
      own[filter.pixel(tap) * filter.channels] = plane[in.pixel(position)];
    });
  }
}

// Every later token attends to the first, so the first token's errors count many times. Each row is also divided by its
// length: a huge row would outweigh all the others, although the next norm scales its errors down with it.
double importance_of_token(std::span<const float> row, bool is_first) {
  constexpr double kFirstToken = 32;
  const double length = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
  return length > 0 ? (is_first ? kFirstToken : 1) / length : 0;
}

}  // namespace

LayerMoments::LayerMoments(const Graph& graph, const Node& node, bool has_outliers)
    : weight_(graph.type(node.inputs[ops::kWeight]).shape),
      groups_(conv_groups(node.op)),
      depth_(weight_.product() / weight_[0]),
      has_outliers_(has_outliers) {
  const int64_t stretch = divide_up(depth_, divide_up(depth_, kMostInputs));
  for (int64_t group = 0; group < groups_; ++group) {
    for (int64_t first = 0; first < depth_; first += stretch) {
      const int64_t size = std::min(stretch, depth_ - first);
      parts.push_back({group, first, size, std::vector<double>(size), std::vector<float>(size * size)});
    }
  }
}

void LayerMoments::weigh_row(std::span<float> row, bool is_first, const MatrixLoops& loops) {
  const double importance = has_outliers_ ? importance_of_token(row, is_first) : 1;
  for (Part& part : parts) {
    const float* own = row.data() + part.group * depth_ + part.first;
    for (int64_t k = 0; k < part.size; ++k) part.sums[k] += importance * own[k];
  }
  total_importance_ += importance;
  if (has_outliers_) loops.scale(row, static_cast<float>(std::sqrt(importance)));
}

void LayerMoments::add_rows(const Matrix& rows, const MatrixLoops& loops, Threads threads) {
  for (Part& part : parts) {
    const Matrix own = rows.part(0, part.group * depth_ + part.first, rows.rows, part.size);
    loops.add_gram({part.products.data(), part.size, part.size}, own, 1, threads);
  }
  count_ += rows.rows;
}

void LayerMoments::add(const Node& node, std::span<const Tensor> inputs, const MatrixLoops& loops, Threads threads) {
  constexpr int64_t kBatch = 256;
  // Eight rows for each input are enough to estimate the covariances, and more would only take time.
  const int64_t most = divide_up(std::max<int64_t>(8 * std::min(depth_, kMostInputs), 4096), std::ssize(inputs));
  const auto* conv = node.op.as<ops::Conv>();
  std::vector<float> memory(kBatch * groups_ * depth_);
  Matrix batch{memory.data(), 0, groups_ * depth_};
  double place = 0;
  for (const Tensor& x : inputs) {
    std::optional<ops::Image> out;
    if (conv != nullptr) {
      const auto size =
          conv->window.output_size(ops::spatial_sizes(x.type.shape, false), ops::spatial_sizes(weight_, false));
      out.emplace(ops::image_shape(x.type.shape[0], 1, *size, false), false);
    }
    const int64_t rows = out ? out->batch * out->pixels() : x.type.elements() / depth_;
    const int64_t taken = std::min(rows, most);
    for (int64_t i = 0; i < taken; ++i) {
      // One row is sampled from each run of rows. The golden ratio keeps the samples from aligning with an image's
      // width.
      place = std::fmod(place + std::numbers::phi, 1);
      const int64_t start = i * rows / taken;
      const int64_t length = (i + 1) * rows / taken - start;
      const int64_t row =
          has_outliers_ && i == 0 ? 0 : start + static_cast<int64_t>(place * static_cast<double>(length));
      if (out) {
        gather_patch(*conv, ops::Image(weight_, false), x, *out, row, batch[batch.rows]);
      } else {
        std::copy_n(x.view().as<float>() + row * depth_, depth_, batch[batch.rows]);
      }
      weigh_row({batch[batch.rows], batch[batch.rows] + batch.columns}, row == 0, loops);
      if (++batch.rows < kBatch) continue;
      add_rows(batch, loops, threads);
      batch.rows = 0;
    }
  }
  if (batch.rows > 0) add_rows(batch, loops, threads);
}

}  // namespace dragonet::quantize
