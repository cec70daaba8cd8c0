// Transposed and 3-D convolution, one output row at a time. In a row of a transposed convolution, every `stride`th
// pixel uses the same taps. Those pixels form a phase, which is one matmul with just those taps.
#include "backends/cpu/kernels/blocking.h"
#include "ops/conv.h"

namespace dragonet::cpu {
namespace {

using ops::Image;

class GeneralConv {
 public:
  GeneralConv(const KernelRequest& request, const ops::Conv& conv, bool transposed, const WeightLayout& layout,
              Buffer zeros)
      : transposed_(transposed),
        in_(request.inputs[0].shape, true),
        kernel_(request.inputs[ops::kWeight].shape, true),
        out_(request.outputs[0].shape, true),
        stride_(ops::as_point(conv.window.stride, 1)),
        dilation_(ops::as_point(conv.window.dilation, 1)),
        padding_(ops::as_point(conv.window.pad_before, 0)),
        layout_(layout),
        isa_(&request.isa),
        threads_(request.threads),
        epilogue_(conv.activation, request.isa),
        zeros_(std::move(zeros)),
        weight_(request, layout, scratch_bytes_),
        runs_(Scratch<const float*>::reserve(scratch_bytes_, Blocking::kMaxRows * kernel_.pixels(), threads_.count())),
        taps_(Scratch<int64_t>::reserve(scratch_bytes_, kernel_.pixels(), threads_.count())) {}

  int64_t scratch_bytes() const { return scratch_bytes_; }

  void operator()(const KernelCall& call) const {
    const LayerMatmul matmul(call, layout_, weight_.get(call), epilogue_.clamp());
    threads_.for_each(out_.batch * out_.size[0] * out_.size[1], [&](int64_t line, int worker) {
      for (int64_t phase = 0; phase < std::min(phases(), out_.size[2]); ++phase) {
        for (int64_t x = phase; x < out_.size[2]; x += phases() * Blocking::kMaxRows) {
          for (int64_t group = 0; group < layout_.groups; ++group)
            run_block(call, matmul, line * out_.size[2] + x, group, worker);
        }
      }
    });
  }

 private:
  int64_t phases() const { return transposed_ ? stride_[2] : 1; }

  // Returns the input position under a tap, which may be outside the image, or nothing if the tap falls between pixels.
  std::optional<Image::Point> source(const Image::Point& output, const Image::Point& tap) const {
    Image::Point at{};
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t offset = tap[axis] * dilation_[axis] - padding_[axis];
      if (transposed_ && (output[axis] - offset) % stride_[axis] != 0) return std::nullopt;
      at[axis] = transposed_ ? (output[axis] - offset) / stride_[axis] : output[axis] * stride_[axis] + offset;
    }
    return at;
  }

  void run_block(const KernelCall& call, const LayerMatmul& matmul, int64_t pixel, int64_t group, int worker) const {
    const Image::Point first = out_.point(pixel % out_.pixels());
    const int64_t rows = std::min(Blocking::kMaxRows, divide_up(out_.size[2] - first[2], phases()));
    const float** runs = runs_.in(call, worker);
    int64_t* taps = taps_.in(call, worker);
    int64_t count = 0;
    for (int64_t tap = 0; tap < kernel_.pixels(); ++tap) {
      const auto at = source(first, kernel_.point(tap));
      if (!at || (*at)[0] < 0 || (*at)[0] >= in_.size[0] || (*at)[1] < 0 || (*at)[1] >= in_.size[1]) continue;
      const float* line = call.input(0) + in_.offset(pixel / out_.pixels(), group * kernel_.channels,
                                                     in_.pixel({(*at)[0], (*at)[1], 0}));
      for (int64_t i = 0, x = (*at)[2]; i < rows; ++i, x += transposed_ ? 1 : stride_[2]) {
        runs[count * rows + i] = x >= 0 && x < in_.size[2] ? line + x * in_.channels : zeros_.as<float>();
      }
      taps[count++] = tap;
    }
    Gemm gemm = matmul.part({group, pixel, rows, 0, layout_.columns});
    gemm.depth = kernel_.channels;
    gemm.segments = count;
    gemm.gather = reinterpret_cast<const void* const*>(runs);
    gemm.chosen_segments = taps;
    gemm.panel_segments = kernel_.pixels();
    gemm.out_stride *= phases();
    isa_->gemm(gemm);
    epilogue_.finish(gemm.out, gemm.rows, gemm.columns, gemm.out_stride);
  }

  bool transposed_;
  Image in_, kernel_, out_;
  Image::Point stride_, dilation_, padding_;
  WeightLayout layout_;
  const Isa* isa_;
  Threads threads_;
  Epilogue epilogue_;
  Buffer zeros_;
  int64_t scratch_bytes_ = 0;
  PackedWeight weight_;
  Scratch<const float*> runs_;
  Scratch<int64_t> taps_;
};

}  // namespace

Result<Kernel> prepare_general_conv(const KernelRequest& request) {
  const auto* transposed = request.op.as<ops::ConvTranspose>();
  const ops::Conv* conv = transposed != nullptr ? transposed : request.op.as<ops::Conv>();
  const WeightLayout layout = WeightLayout::of(request.op, request.inputs);
  if (conv == nullptr || layout.packing != Packing::kPanels) return Kernel();
  DGN_LET(Buffer zeros, request.memory.allocate(request.inputs[ops::kWeight].shape.back() * 4));
  const GeneralConv kernel(request, *conv, transposed != nullptr, layout, std::move(zeros));
  return Kernel{kernel, kernel.scratch_bytes()};
}

}  // namespace dragonet::cpu
