// Linears and convolutions in fp16 arithmetic, between fp32 tensors. Each row of a linear's input, and each image, is
// scaled by a power of two into the range where fp16 neither overflows nor runs out of digits. In an image whose
// pixels differ too much for that, each window has a scale of its own.
#include <cmath>

#include "backends/cpu/kernels/patches.h"
#include "backends/cpu/kernels/winograd.h"
#include "ops/conv.h"

namespace dragonet::cpu {
namespace {

float scale_for(float largest) {
  int exponent = 0;
  std::frexp(largest / kMostHalfInput, &exponent);
  return std::ldexp(1.0F, std::max(exponent, -100));
}

// What `x` is to be divided by.
float scale_of(const Isa& isa, const float* x, int64_t count) {
  const Clamp range = isa.extremes(x, count);
  float largest = std::max(-range.low, range.high);
  if (!std::isfinite(range.low) || !std::isfinite(range.high)) {
    largest = 0;
    for (const float value : std::span(x, count))
      largest = std::isfinite(value) ? std::max(largest, std::fabs(value)) : largest;
  }
  return scale_for(largest);
}

// The largest magnitude in an image, or nothing if one scale would leave some of its pixels too few digits.
// `channels` are those of a group.
std::optional<float> peak_if_even(const Isa& isa, const float* x, int64_t count, int64_t channels) {
  // Smaller inputs than this share of the largest give subnormal products.
  constexpr float kLeastShare = 0x1p-12F;
  // A few numbers may all be near zero by chance, so narrow pixels are judged together.
  const int64_t length = round_up(16, channels);
  std::array<float, 256> peaks;
  float largest = 0;
  float least = INFINITY;
  for (int64_t done = 0; done < count;) {
    const int64_t each = std::min(length, count - done);
    const int64_t runs = std::min(std::ssize(peaks), (count - done) / each);
    isa.peaks(x + done, runs, each, peaks.data());
    for (const float peak : std::span(peaks).first(runs)) {
      largest = std::max(largest, peak);
      least = peak > 0 ? std::min(least, peak) : least;
    }
    done += runs * each;
  }
  if (!std::isfinite(largest) || least < largest * kLeastShare) return std::nullopt;
  // If every run has an outlier, then many of the first pixels are small beside them.
  const auto first = std::span(peaks).first(std::min(std::ssize(peaks), count / channels));
  isa.peaks(x, std::ssize(first), channels, first.data());
  const auto is_small = [&](float peak) { return peak > 0 && peak < largest * kLeastShare; };
  return std::ranges::count_if(first, is_small) * 8 <= std::ssize(first) ? std::optional(largest) : std::nullopt;
}

// Convolves one output pixel at a time, with the scale that suits its window.
class WindowByWindow {
 public:
  WindowByWindow(const KernelRequest& request, const ops::Conv& conv, const WeightLayout& layout, int64_t& bytes)
      : isa_(&request.isa),
        window_(conv.window),
        layout_(layout),
        in_(request.inputs[0].shape, true),
        kernel_(request.inputs[ops::kWeight].shape, true),
        out_(request.outputs[0].shape, true),
        floats_(Scratch<float>::reserve(bytes, layout.depth, request.threads.count())),
        halves_(Scratch<uint16_t>::reserve(bytes, layout.depth, request.threads.count())) {}

  // `pixel` counts through the whole batch.
  void run(const KernelCall& call, const LayerProduct& product, const Epilogue& epilogue, int64_t pixel,
           int worker) const {
    float* patch = floats_.in(call, worker);
    const auto taps = window_.taps(out_.point(pixel % out_.pixels()), kernel_.size, in_.size);
    for (int64_t group = 0; group < layout_.groups; ++group) {
      std::fill_n(patch, layout_.depth, 0.0F);
      ops::for_each_tap(taps, [&](const ops::Image::Point& tap, const ops::Image::Point& at) {
        std::copy_n(call.input(0) + in_.offset(pixel / out_.pixels(), group * kernel_.channels, in_.pixel(at)),
                    kernel_.channels, patch + kernel_.pixel(tap) * kernel_.channels);
      });
      const float scale = scale_of(*isa_, patch, layout_.depth);
      isa_->halves->encode(patch, halves_.in(call, worker), layout_.depth, 1 / scale);
      HalfGemm gemm{product.part({group, pixel, 1, 0, layout_.columns}), &scale};
      gemm.a = halves_.in(call, worker);
      gemm.a_stride = layout_.depth;
      isa_->halves->gemm(gemm);
      epilogue.finish(gemm);
    }
  }

 private:
  const Isa* isa_;
  ops::Window window_;
  WeightLayout layout_;
  ops::Image in_, kernel_, out_;
  Scratch<float> floats_;
  Scratch<uint16_t> halves_;
};

Kernel linear_kernel(const KernelRequest& request, const WeightLayout& layout, const Epilogue& epilogue) {
  const Threads threads = request.threads;
  const Blocking blocking(1, request.inputs[0].elements() / layout.depth, layout.columns, layout.depth / 2,
                          threads.count());
  int64_t bytes = 0;
  const auto halves = Scratch<uint16_t>::reserve(bytes, Blocking::kMaxRows * layout.depth, threads.count());
  const auto run = [=, weight = request.half_weight, &isa = request.isa](const KernelCall& call) {
    threads.for_each(blocking.tasks(), [&](int64_t task, int worker) {
      const Blocking::Block block = blocking[task];
      std::array<float, Blocking::kMaxRows> scales;
      for (int64_t row = 0; row < block.rows; ++row) {
        const float* x = call.input(0) + (block.row + row) * layout.depth;
        scales[row] = scale_of(isa, x, layout.depth);
        isa.halves->encode(x, halves.in(call, worker) + row * layout.depth, layout.depth, 1 / scales[row]);
      }
      HalfGemm gemm{LayerProduct(call, layout, weight, epilogue.clamp(), 2).part(block), scales.data()};
      gemm.a = halves.in(call, worker);
      gemm.a_stride = layout.depth;
      isa.halves->gemm(gemm);
      epilogue.finish(gemm);
    });
  };
  return {run, bytes};
}

Result<Kernel> conv_kernel(const KernelRequest& request, const ops::Conv& conv, const WeightLayout& layout) {
  const Threads threads = request.threads;
  const Shape& in = request.inputs[0].shape;
  const Shape& out = request.outputs[0].shape;
  const Shape kernel = ops::spatial_sizes(request.inputs[ops::kWeight].shape, true);
  // Winograd's algorithm needs fp32's digits, and may save more than fp16 does.
  if (conv.groups == 1 && Winograd::choose(request.isa, {conv.window, in, kernel, out}, 0.5)) return Kernel();
  // Only the fp32 kernel keeps a NaN from the other groups in its panel.
  if (request.merged_groups > 1) return Kernel();
  const Epilogue epilogue(conv.activation, request.isa);
  int64_t bytes = 0;
  const Patches patches({conv.window, in, kernel, out, conv.groups, 2}, threads, bytes);
  const auto halves = Scratch<uint16_t>::reserve(bytes, in.product());
  const auto image_scales = Scratch<float>::reserve(bytes, in[0]);  // An uneven image has 0.
  const WindowByWindow windows(request, conv, layout, bytes);
  DGN_LET(const Buffer zeros, request.memory.allocate(patches.depth() * conv.groups * 2));
  const auto run = [=, groups = conv.groups, size = in.product() / in[0], pixels = out.product() / out[0] / out.back(),
                    weight = request.half_weight, &isa = request.isa](const KernelCall& call) {
    for (int64_t image = 0; image < in[0]; ++image) {
      const float* x = call.input(0) + image * size;
      const std::optional<float> peak = peak_if_even(isa, x, size, in.back() / groups);
      image_scales.in(call)[image] = peak ? scale_for(*peak) : 0;
      const float factor = peak ? 1 / scale_for(*peak) : 0;
      threads.for_ranges(size, 1, [&](int64_t first, int64_t last, int /*worker*/) {
        isa.halves->encode(x + first, halves.in(call) + image * size + first, last - first, factor);
      });
    }
    threads.for_each(patches.tasks(), [&](int64_t index, int worker) {
      const Patches::Task task = patches[index];
      std::array<float, Blocking::kMaxRows> scales;
      HalfGemm gemm{LayerProduct(call, layout, weight, epilogue.clamp(), 2).part(task.block), scales.data()};
      patches.aim(gemm, task, {halves.in(call), zeros.data()}, call, worker);
      for (int64_t row = 0; row < gemm.rows; ++row)
        scales[row] =
            image_scales.in(call)[(task.block.row + (gemm.out_rows != nullptr ? gemm.out_rows[row] : row)) / pixels];
      isa.halves->gemm(gemm);
      epilogue.finish(gemm);
    });
    for (int64_t image = 0; image < in[0]; ++image) {
      if (image_scales.in(call)[image] != 0) continue;
      const LayerProduct product(call, layout, weight, epilogue.clamp(), 2);
      threads.for_ranges(pixels, layout.depth, [&](int64_t first, int64_t last, int worker) {
        for (int64_t i = first; i < last; ++i) windows.run(call, product, epilogue, image * pixels + i, worker);
      });
    }
  };
  return Kernel{run, bytes};
}

}  // namespace

Result<Kernel> prepare_half(const KernelRequest& request) {
  const WeightLayout layout = WeightLayout::of(request.op, request.inputs);
  if (request.half_weight == nullptr || request.isa.halves == nullptr || layout.packing != Packing::kPanels)
    return Kernel();
  if (const auto* linear = request.op.as<ops::Linear>())
    return linear_kernel(request, layout, {linear->activation, request.isa});
  const auto* conv = request.op.as<ops::Conv>();
  return conv != nullptr ? conv_kernel(request, *conv, layout) : Kernel();
}

}  // namespace dragonet::cpu
