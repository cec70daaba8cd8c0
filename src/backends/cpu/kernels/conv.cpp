// Direct convolution: a matrix product whose rows are pointers to input pixels, so that no patch matrix is built.
#include "ops/conv.h"

#include "backends/cpu/kernels/blocking.h"

namespace dragonet::cpu {
namespace {

// Finds the input behind each output pixel of a block.
class Gatherer {
 public:
  Gatherer(const ops::Conv& conv, const KernelRequest& request)
      : window_(conv.window),
        in_(request.inputs[0].shape),
        kernel_(request.inputs[ops::kWeight].shape),
        out_(request.outputs[0].shape),
        // With few channels a run of one pixel is too short to pay for its pointer, so a run is a whole kernel row.
        whole_rows_(conv.groups == 1 && window_.dilation[1] == 1 && in_[3] < 16) {}

  int64_t segments() const { return whole_rows_ ? kernel_[1] : kernel_[1] * kernel_[2]; }
  int64_t depth() const { return whole_rows_ ? kernel_[2] * kernel_[3] : kernel_[3]; }
  // Kernel rows that overhang the image are copied, with zeros for the padding.
  int64_t copy_floats() const { return whole_rows_ ? Blocking::kMaxRows * segments() * depth() : 0; }

  void gather(const float* input, const Blocking::Block& block, const float* zeros, const float** runs,
              float* copies) const {
    const int64_t height = in_[1];
    const int64_t width = in_[2];
    const int64_t channels = in_[3];
    const int64_t across = whole_rows_ ? 1 : kernel_[2];
    // The block is taken an output row at a time, along which each tap's pointer advances evenly.
    for (int64_t done = 0, count = 0; done < block.rows; done += count) {
      const int64_t pixel = block.row + done;
      const int64_t first_x = pixel % out_[2];
      const int64_t line = pixel / out_[2];
      count = std::min(block.rows - done, out_[2] - first_x);
      for (int64_t ky = 0; ky < kernel_[1]; ++ky) {
        const int64_t y = line % out_[1] * window_.stride[0] - window_.pad_before[0] + ky * window_.dilation[0];
        for (int64_t kx = 0; kx < across; ++kx) {
          const float** run = runs + (ky * across + kx) * block.rows + done;
          if (y < 0 || y >= height) {
            std::fill_n(run, count, zeros);
            continue;
          }
          const float* row = input + (line / out_[1] * height + y) * width * channels + block.product * kernel_[3];
          const int64_t stride = window_.stride[1];
          const int64_t last_inside = width - (whole_rows_ ? kernel_[2] : 1);
          int64_t x = first_x * stride - window_.pad_before[1] + kx * window_.dilation[1];
          for (int64_t i = 0; i < count; ++i, x += stride) {
            if (x >= 0 && x <= last_inside) [[likely]] {
              run[i] = row + x * channels;
            } else {
              run[i] = whole_rows_ ? copy_overhanging(row, x, std::exchange(copies, copies + depth())) : zeros;
            }
          }
        }
      }
    }
  }

 private:
  const float* copy_overhanging(const float* row, int64_t x, float* copy) const {
    const int64_t first = std::max<int64_t>(x, 0);
    const int64_t last = std::min(x + kernel_[2], in_[2]);
    std::fill_n(copy, depth(), 0.0F);
    if (first < last) std::copy(row + first * in_[3], row + last * in_[3], copy + (first - x) * in_[3]);
    return copy;
  }

  ops::Window window_;
  Shape in_, kernel_, out_;
  bool whole_rows_;
};

}  // namespace

Result<Kernel> prepare_conv(const KernelRequest& request) {
  const auto* conv = request.op.as<ops::Conv>();
  const WeightLayout layout = WeightLayout::of(request.op, request.inputs);
  if (conv == nullptr || request.inputs[0].rank() != 4 || layout.packing != Packing::kPanels) return Kernel();
  const Threads threads = request.threads;
  const Shape& in = request.inputs[0].shape;
  const Shape& out = request.outputs[0].shape;
  const Gatherer gatherer(*conv, request);
  const bool pointwise =
      layout.depth == in[3] / conv->groups && conv->window.stride.all_are(1) && in.slice(0, 3) == out.slice(0, 3);
  const Blocking blocking(layout.groups, out.slice(0, 3).product(), layout.columns, layout.depth, threads.count());
  const Epilogue epilogue(conv->activation, request.isa);
  DGN_LET(const Buffer zeros, Buffer::allocate(pointwise ? 0 : gatherer.depth() * 4));
  int64_t bytes = 0;
  const PackedWeight weight(request, layout, bytes);
  const auto runs = Scratch<const float*>::reserve(bytes, Blocking::kMaxRows * gatherer.segments(), threads.count());
  const auto copies = Scratch<float>::reserve(bytes, gatherer.copy_floats(), threads.count());

  const auto run = [=, channels = in[3], &isa = request.isa](const KernelCall& call) {
    const LayerProduct product(call, layout, weight.get(call), epilogue.clamp());
    threads.for_each(blocking.tasks(), [&](int64_t task, int worker) {
      const Blocking::Block block = blocking[task];
      Gemm gemm = product.part(block);
      if (pointwise) {
        gemm.a = call.input(0) + block.row * channels + block.product * layout.depth;
        gemm.a_stride = channels;
      } else {
        gatherer.gather(call.input(0), block, zeros.as<float>(), runs.in(call, worker), copies.in(call, worker));
        gemm.gather = runs.in(call, worker);
        gemm.segments = gatherer.segments();
        gemm.depth = gatherer.depth();
      }
      isa.gemm(gemm);
      epilogue.finish(gemm.out, gemm.rows, gemm.columns, gemm.out_stride);
    });
  };
  return Kernel{run, bytes};
}

}  // namespace dragonet::cpu
