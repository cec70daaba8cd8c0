#include "ops/detection.h"

#include <cmath>
#include <numeric>
#include <utility>

#include "ops/fold.h"
#include "ops/resize.h"

// These kernels compute in the operands' precision and in torchvision's order of operations, so that a value near a
// threshold or a pixel's edge falls on the same side as in torchvision.
namespace dragonet::ops {
namespace {

constexpr int64_t kMostSamples = 64;
constexpr int64_t kMostHeatMapWidth = 1024;
constexpr int64_t kMostResizedSide = 1 << 14;

Status expect_wide_floats(TypeList inputs) {
  DGN_REQUIRE(inputs[0].dtype == DType::kFloat32 || inputs[0].dtype == DType::kFloat64,
              "the inputs must be float32 or float64");
  return expect_same_dtype(inputs);
}

template <class T>
T intersection_over_union(const T* a, const T* b) {
  const T width = std::max<T>(0, std::min(a[2], b[2]) - std::max(a[0], b[0]));
  const T height = std::max<T>(0, std::min(a[3], b[3]) - std::max(a[1], b[1]));
  const T shared = width * height;
  return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared);
}

// Sorts the candidates in `order` by class and score, and then moves the kept boxes to its front.
template <class T>
void suppress(const Nms& op, const T* boxes, const T* scores, const int64_t* classes, std::span<int64_t> order) {
  const auto class_of = [&](int64_t box) { return classes != nullptr ? classes[box] : 0; };
  const auto is_better = [&](int64_t a, int64_t b) {
    const double first = scores[a];
    const double second = scores[b];
    return beats(first, second, true) || (!beats(second, first, true) && a < b);
  };
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](int64_t a, int64_t b) {
    return class_of(a) != class_of(b) ? class_of(a) < class_of(b) : is_better(a, b);
  });
  size_t kept = 0;
  size_t class_start = 0;
  for (const int64_t box : order) {
    if (kept > 0 && class_of(order[kept - 1]) != class_of(box)) class_start = kept;
    if (op.most_per_class > 0 && std::cmp_equal(kept - class_start, op.most_per_class)) continue;
    const auto hides_it = [&](int64_t better) {
      return intersection_over_union(boxes + 4 * better, boxes + 4 * box) > op.threshold;
    };
    if (std::ranges::none_of(order.subspan(class_start, kept - class_start), hides_it)) order[kept++] = box;
  }
  std::ranges::sort(order.first(kept), is_better);
  std::ranges::fill(order.subspan(kept), -1);
}

// Converts a float of any size to an index from `least` to `most`. NaN gives `least`.
int64_t bounded_index(double index, int64_t least, int64_t most) {
  return index > static_cast<double>(least) ? static_cast<int64_t>(std::min(index, static_cast<double>(most))) : least;
}

// The bilinear samples of one bin along one axis.
template <class T>
class BinSamples {
 public:
  struct Sample {
    int64_t low = 0, high = 0;
    T low_weight = 0, high_weight = 0;
  };

  BinSamples(const RegionPool& op, T from, T to, int64_t bin, int64_t bins, int64_t pixels) : pixels_(pixels) {
    const T offset = op.aligned ? T{0.5} : 0;
    const T start = from * static_cast<T>(op.scale) - offset;
    const T length = to * static_cast<T>(op.scale) - offset - start;
    size_ = (op.aligned ? length : std::max<T>(length, 1)) / static_cast<T>(bins);
    start_ = start + static_cast<T>(bin) * size_;
    last_ = count_ = op.samples > 0 ? op.samples : bounded_index(std::ceil(size_), 0, INT32_MAX);
    if (op.samples > 0 || count_ < 2) return;
    // Samples beyond the image add nothing, so a huge region takes no longer than the whole image.
    const double step = static_cast<double>(size_) / static_cast<double>(count_);
    first_ = bounded_index((-1 - start_) / step - 2, 0, count_);
    last_ = bounded_index((static_cast<double>(pixels) - start_) / step + 2, 0, count_);
  }

  int64_t count() const { return count_; }

  void for_each(auto visit) const {
    for (int64_t i = first_; i < last_; ++i) {
      const T at = start_ + (static_cast<T>(i) + T{0.5}) * size_ / static_cast<T>(count_);
      if (!(at >= -1 && at <= static_cast<T>(pixels_))) continue;
      const int64_t low = bounded_index(at, 0, pixels_ - 1);
      const T beyond = low < pixels_ - 1 ? std::max<T>(at, 0) - static_cast<T>(low) : 0;
      visit(Sample{low, std::min(low + 1, pixels_ - 1), 1 - beyond, beyond});
    }
  }

 private:
  int64_t pixels_, count_ = 0, first_ = 0, last_ = 0;
  T start_ = 0, size_ = 0;
};

// Adds a weighted sum of four pixels to `sums`. The fixed-length blocks let the compiler vectorize the loop.
template <class T>
void add_blend(const std::array<const T*, 4>& pixels, const std::array<T, 4> weights, std::span<T> sums) {
  constexpr size_t kBlock = 8;
  const auto sum_at = [&, pixels](size_t c) {
    return sums[c] + (weights[0] * pixels[0][c] + weights[1] * pixels[1][c] + weights[2] * pixels[2][c] +
                      weights[3] * pixels[3][c]);
  };
  size_t channel = 0;
  for (; channel + kBlock <= sums.size(); channel += kBlock) {
    std::array<T, kBlock> block{};
    for (size_t i = 0; i < kBlock; ++i) block[i] = sum_at(channel + i);
    for (size_t i = 0; i < kBlock; ++i) sums[channel + i] = block[i];
  }
  for (; channel < sums.size(); ++channel) sums[channel] = sum_at(channel);
}

// One region of a RegionPool: an image, and a box on it.
template <class T>
struct PooledRegion {
  const RegionPool& op;
  const T *image, *box;
  int64_t height, width, channels;

  const T* pixel(int64_t y, int64_t x) const { return image + (y * width + x) * channels; }

  void average(int64_t row, int64_t column, std::span<T> bin) const {
    const BinSamples<T> down(op, box[1], box[3], row, op.height, height);
    const BinSamples<T> across(op, box[0], box[2], column, op.width, width);
    const T share = 1 / static_cast<T>(std::max<int64_t>(down.count() * across.count(), 1));
    std::ranges::fill(bin, 0);
    down.for_each([&](const auto& y) {
      const T upper = y.low_weight * share;
      const T lower = y.high_weight * share;
      across.for_each([&](const auto& x) {
        add_blend<T>({pixel(y.low, x.low), pixel(y.low, x.high), pixel(y.high, x.low), pixel(y.high, x.high)},
                     {upper * x.low_weight, upper * x.high_weight, lower * x.low_weight, lower * x.high_weight}, bin);
      });
    });
  }

  // Returns the half-open range of pixels that a bin covers along one axis.
  std::pair<int64_t, int64_t> covered(T from, T to, int64_t bin, int64_t bins, int64_t pixels) const {
    const T start = std::round(from * static_cast<T>(op.scale));
    const T size = std::max<T>(std::round(to * static_cast<T>(op.scale)) - start + 1, 1) / static_cast<T>(bins);
    return {bounded_index(start + std::floor(static_cast<T>(bin) * size), 0, pixels),
            bounded_index(start + std::ceil(static_cast<T>(bin + 1) * size), 0, pixels)};
  }

  void take_largest(int64_t row, int64_t column, std::span<T> bin) const {
    const auto [top, bottom] = covered(box[1], box[3], row, op.height, height);
    const auto [left, right] = covered(box[0], box[2], column, op.width, width);
    std::ranges::fill(bin, top < bottom && left < right ? std::numeric_limits<float>::lowest() : 0);
    for (int64_t y = top; y < bottom; ++y) {
      for (int64_t x = left; x < right; ++x) {
        for (int64_t c = 0; c < channels; ++c) bin[c] = std::max(bin[c], pixel(y, x)[c]);
      }
    }
  }
};

template <class T>
Status pool_regions(const RegionPool& op, const TensorView& images, const TensorView& regions, T* out) {
  const Shape& shape = images.shape();
  for (int64_t index = 0; index < regions.shape()[0]; ++index) {
    const T* numbers = regions.as<T>() + 5 * index;
    const int64_t image = bounded_index(numbers[0], -1, shape[0]);
    DGN_REQUIRE(image >= 0 && image < shape[0], "region ", index, " names none of the ", shape[0], " images");
    const PooledRegion<T> region{
        op, images.as<T>() + image * shape[1] * shape[2] * shape[3], numbers + 1, shape[1], shape[2], shape[3]};
    for (int64_t bin = 0; bin < op.height * op.width; ++bin, out += shape[3]) {
      const std::span<T> channels(out, shape[3]);
      if (op.takes_largest) {
        region.take_largest(bin / op.width, bin % op.width, channels);
      } else {
        region.average(bin / op.width, bin % op.width, channels);
      }
    }
  }
  return {};
}

float cubic_sum(const Resize::Blend& blend, const float* values, int64_t stride) {
  float sum = 0;
  for (int tap = 0; tap < blend.count; ++tap)
    sum += static_cast<float>(blend.weight[tap]) * values[blend.position[tap] * stride];
  return sum;
}

// Returns the argmax of the resized map. It works on one strip of columns at a time, so that their interpolation
// weights are computed once and fit on the stack.
int64_t resized_peak(const float* map, int64_t height, int64_t width, const Resize& resize) {
  constexpr int64_t kStrip = 128;
  std::array<Resize::Blend, kStrip> across;
  std::array<float, kMostHeatMapWidth> row{};
  double best = -kInfinity;
  int64_t peak = 0;
  for (int64_t left = 0; left < resize.size[1]; left += kStrip) {
    const int64_t columns = std::min(kStrip, resize.size[1] - left);
    for (int64_t x = 0; x < columns; ++x) across[x] = resize.blend<float>(1, left + x, width);
    for (int64_t y = 0; y < resize.size[0]; ++y) {
      const Resize::Blend down = resize.blend<float>(0, y, height);
      for (int64_t x = 0; x < width; ++x) row[x] = cubic_sum(down, map + x, width);
      for (int64_t x = 0; x < columns; ++x) {
        const double value = cubic_sum(across[x], row.data(), 1);
        const int64_t position = y * resize.size[1] + left + x;
        if (!beats(value, best, true) && (beats(best, value, true) || position > peak)) continue;
        best = value;
        peak = position;
      }
    }
  }
  return peak;
}

}  // namespace

Result<Types> Nms::infer(TypeList inputs) {
  DGN_TRY(expect_inputs(inputs, 2, 3));
  DGN_TRY(expect_wide_floats(inputs.first(2)));
  DGN_REQUIRE(inputs[1].rank() == 1 && (inputs[0].shape == inputs[1].shape + Shape{4}),
              "the boxes must be [N, 4], and the scores [N]");
  const TensorType positions{DType::kInt64, inputs[1].shape};
  DGN_REQUIRE(inputs.size() == 2 || inputs[2] == positions, "the classes must be ", positions);
  return Types{positions};
}

Status Nms::evaluate(Views inputs, Views outputs) const {
  const std::span order(outputs[0].as<int64_t>(), outputs[0].type.elements());
  const int64_t* classes = inputs.size() > 2 ? inputs[2].as<int64_t>() : nullptr;
  if (inputs[0].type.dtype == DType::kFloat32) {
    suppress(*this, inputs[0].as<float>(), inputs[1].as<float>(), classes, order);
  } else {
    suppress(*this, inputs[0].as<double>(), inputs[1].as<double>(), classes, order);
  }
  return {};
}

Result<Types> RegionPool::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 2, 2));
  DGN_TRY(expect_wide_floats(inputs));
  const Shape& images = inputs[0].shape;
  DGN_REQUIRE(images.size() == 4 && images[1] > 0 && images[2] > 0,
              "the images must be [N, H, W, C], with H and W above 0");
  DGN_REQUIRE(inputs[1].rank() == 2 && inputs[1].shape[1] == 5, "the regions must be [K, 5]");
  DGN_REQUIRE(height > 0 && width > 0, "the output size must be positive, not ", height, " by ", width);
  DGN_REQUIRE(samples >= 0 && samples <= kMostSamples, "the sampling ratio must be from 0 to ", kMostSamples, ", not ",
              samples);
  return Types{{inputs[0].dtype, {inputs[1].shape[0], height, width, images[3]}}};
}

Status RegionPool::evaluate(Views inputs, Views outputs) const {
  return inputs[0].type.dtype == DType::kFloat32 ? pool_regions(*this, inputs[0], inputs[1], outputs[0].as<float>())
                                                 : pool_regions(*this, inputs[0], inputs[1], outputs[0].as<double>());
}

Result<Types> ResizedArgMax::infer(TypeList inputs) {
  DGN_TRY(expect_inputs(inputs, 2, 2));
  const Shape& maps = inputs[0].shape;
  DGN_REQUIRE(inputs[0].dtype == DType::kFloat32 && maps.size() == 4 && maps[2] > 0 && maps[3] > 0,
              "the heat maps must be float32 [N, K, H, W], with H and W above 0");
  DGN_REQUIRE(maps[3] <= kMostHeatMapWidth, "a heat map may be at most ", kMostHeatMapWidth, " wide");
  DGN_REQUIRE((inputs[1] == TensorType{DType::kInt64, {maps[0], 2}}), "the sizes must be int64 [N, 2]");
  return Types{{DType::kInt64, maps.slice(0, 2)}};
}

Status ResizedArgMax::evaluate(Views inputs, Views outputs) {
  const Shape& shape = inputs[0].shape();
  for (int64_t map = 0; map < shape[0] * shape[1]; ++map) {
    const int64_t* size = inputs[1].as<int64_t>() + 2 * (map / shape[1]);
    DGN_REQUIRE(std::min(size[0], size[1]) > 0 && std::max(size[0], size[1]) <= kMostResizedSide,
                "a heat map cannot be resized to ", size[0], " by ", size[1], "; each side must be from 1 to ",
                kMostResizedSide);
    const Resize resize{.size = {size[0], size[1]}, .mode = Interpolation::kCubic};
    outputs[0].as<int64_t>()[map] =
        resized_peak(inputs[0].as<float>() + map * shape[2] * shape[3], shape[2], shape[3], resize);
  }
  return {};
}

void add_detection(OpRegistry& registry) {
  registry.add<Nms>();
  for (const bool takes_largest : {false, true}) registry.add(RegionPool{takes_largest});
  registry.add<ResizedArgMax>();
}

}  // namespace dragonet::ops
