// Layers on integer codes. A task rounds its block of rows, multiplies them, and leaves floats.
#include "ops/quantized.h"

#include "backends/cpu/kernels/blocking.h"

namespace dragonet::cpu {
namespace {

using ops::CodePanels;
static_assert(CodePanels::kWidth == kPanelWidth);

Grid grid_of(const Encoding& encoding) {
  return {encoding.inverse_scale(), static_cast<float>(-encoding.zero),
          static_cast<float>(encoding.last_code() - encoding.zero)};
}

Encoding encoding_for(const Isa& isa, const Encoding& given, const float* x, int64_t count) {
  if (!given.is_per_call()) return given;
  const Clamp range = isa.extremes(x, count);
  return Encoding::spanning(range.low, range.high, given.bits);
}

// A 16-bit code is multiplied a byte at a time: first the low plane, and then the high one, which counts 256 times as
// much.
struct Plane {
  int shift;
  int8_t zero(const Encoding& encoding) const { return static_cast<int8_t>((encoding.zero >> shift) ^ 0x80); }
  float scale(const Encoding& encoding) const { return static_cast<float>(encoding.scale * (1 << shift)); }
};

// What the two layers share: all but where the rows come from.
class IntegerProduct {
 public:
  IntegerProduct(const KernelRequest& request, const ops::IntegerLinear& op, const CodePanels& layout, int64_t& bytes)
      : isa_(&request.isa),
        threads_(request.threads),
        layout_(layout),
        bits_(op.input.bits),
        blocking_(layout.groups, request.outputs[0].elements() / op.channels, layout.columns, layout.depth / 2,
                  threads_.count()),
        epilogue_(op.activation, request.isa),
        codes_(Scratch<int8_t>::reserve(bytes, Blocking::kMaxRows * layout.padded_depth(), threads_.count())),
        room_(Scratch<int16_t>::reserve(bytes, Blocking::kMaxRows * layout.padded_depth(), threads_.count())),
        expanded_(Scratch<int8_t>::reserve(bytes, layout.bits == 4 ? kExpandedColumns * layout.padded_depth() : 0,
                                           threads_.count())) {}

  // `fill(group, row, plane, codes)` writes one row's codes, and returns their encoding.
  void run(const KernelCall& call, const auto& fill) const {
    threads_.for_each(blocking_.tasks(), [&](int64_t task, int worker) {
      const Blocking::Block block = blocking_[task];
      std::array<float, Blocking::kMaxRows> scales;
      std::array<int32_t, Blocking::kMaxRows> zeros;
      IntegerGemm gemm = part(call, block);
      gemm.row_scales = scales.data();
      gemm.row_zeros = zeros.data();
      int8_t* const codes = codes_.in(call, worker);
      for (Plane plane{0}; plane.shift < bits_; plane.shift += 8) {
        for (int64_t row = 0; row < block.rows; ++row) {
          const Encoding encoding = fill(block.product, block.row + row, plane, codes + row * gemm.depth);
          scales[row] = plane.scale(encoding);
          zeros[row] = plane.zero(encoding);  // NOLINT(bugprone-signed-char-misuse)
        }
        gemm.a = isa_->arrange_codes(codes, block.rows * gemm.depth, room_.in(call, worker));
        if (plane.shift + 8 == bits_) gemm.clamp = epilogue_.clamp();
        multiply(gemm, expanded_.in(call, worker));
        gemm.bias = nullptr;
        gemm.residual = gemm.out;
      }
      epilogue_.finish(gemm.out, gemm.rows, gemm.columns, gemm.out_stride);
    });
  }

 private:
  // The widest tile of any instruction set.
  static constexpr int64_t kExpandedColumns = 4 * kPanelWidth;

  IntegerGemm part(const KernelCall& call, const Blocking::Block& block) const {
    const int64_t padded = layout_.padded_columns();
    const int64_t stride = layout_.groups * layout_.columns;
    const int64_t at = block.row * stride + block.product * layout_.columns + block.column;
    const float* channels = call.input(2) + block.product * 3 * padded + block.column;
    const float* residual = call.input(ops::kResidual);
    return {.rows = block.rows,
            .columns = block.columns,
            .depth = layout_.padded_depth(),
            .panels = call.inputs[1].as<int8_t>() +
                      (block.product * padded + block.column) / kPanelWidth * layout_.panel_bytes(),
            .scales = channels,
            .bias = channels + padded,
            .totals = channels + 2 * padded,
            .residual = residual != nullptr ? residual + at : nullptr,
            .out = call.output() + at,
            .out_stride = stride};
  }

  void multiply(const IntegerGemm& whole, int8_t* expanded) const {
    if (layout_.bits == 8) return isa_->integer_gemm(whole);
    for (int64_t column = 0; column < whole.columns; column += kExpandedColumns) {
      IntegerGemm gemm = whole;
      gemm.columns = std::min(kExpandedColumns, whole.columns - column);
      isa_->expand_nibbles(whole.panels + column / kPanelWidth * layout_.panel_bytes(),
                           divide_up(gemm.columns, kPanelWidth) * whole.depth / CodePanels::kBlockDepth, expanded);
      gemm.panels = expanded;
      for (const float** part : {&gemm.scales, &gemm.bias, &gemm.totals, &gemm.residual}) {
        if (*part != nullptr) *part += column;
      }
      gemm.out += column;
      isa_->integer_gemm(gemm);
    }
  }

  const Isa* isa_;
  Threads threads_;
  CodePanels layout_;
  int64_t bits_;
  Blocking blocking_;
  Epilogue epilogue_;
  Scratch<int8_t> codes_;
  Scratch<int16_t> room_;
  Scratch<int8_t> expanded_;
};

}  // namespace

Result<Kernel> prepare_fake_quantize(const KernelRequest& request) {
  const auto* op = request.op.as<ops::FakeQuantize>();
  if (op == nullptr || !request.is_fp32()) return Kernel();
  return Kernel{[encoding = op->encoding, threads = request.threads, &isa = request.isa](const KernelCall& call) {
    threads.for_ranges(call.inputs[0].type.elements(), 1, [&](int64_t first, int64_t last, int /*worker*/) {
      isa.round_to_grid(call.input(0) + first, call.output() + first, last - first, grid_of(encoding),
                        static_cast<float>(encoding.scale));
    });
  }};
}

Result<Kernel> prepare_integer_linear(const KernelRequest& request) {
  const auto* op = request.op.as<ops::IntegerLinear>();
  if (op == nullptr) return Kernel();
  const int64_t depth = request.inputs[0].shape.back();
  int64_t bytes = 0;
  const IntegerProduct product(request, *op, op->panels(request.inputs[0].shape), bytes);
  const auto run = [=, given = op->input, &isa = request.isa](const KernelCall& call) {
    product.run(call, [&](int64_t /*group*/, int64_t row, Plane plane, int8_t* codes) {
      const float* x = call.input(0) + row * depth;
      const Encoding encoding = encoding_for(isa, given, x, depth);
      isa.encode(x, codes, depth, grid_of(encoding), plane.shift);
      return encoding;
    });
  };
  return Kernel{run, bytes};
}

Result<Kernel> prepare_integer_conv(const KernelRequest& request) {
  const auto* op = request.op.as<ops::IntegerConv>();
  if (op == nullptr) return Kernel();
  const ops::Image in(request.inputs[0].shape, true);
  const ops::Image out(request.outputs[0].shape, true);
  const ops::Image filter(ops::image_shape(1, in.channels / op->groups, op->kernel, true), true);
  const int64_t per_image = in.pixels() * in.channels;
  const int64_t count = in.batch * per_image;
  int64_t bytes = 0;
  const IntegerProduct product(request, *op, op->panels(request.inputs[0].shape), bytes);
  // Windows overlap, so the whole input is rounded first.
  const auto planes = Scratch<int8_t>::reserve(bytes, count * op->input.bits / 8);
  const auto encodings = Scratch<Encoding>::reserve(bytes, in.batch);
  const bool whole_rows = op->groups == 1 && op->window.dilation.back() == 1;

  const auto run = [=, given = op->input, window = op->window, threads = request.threads,
                    &isa = request.isa](const KernelCall& call) {
    for (int64_t n = 0; n < in.batch; ++n) {
      const float* x = call.input(0) + n * per_image;
      const Encoding encoding = encodings.in(call)[n] = encoding_for(isa, given, x, per_image);
      threads.for_ranges(in.pixels(), in.channels / kMaxLanes + 1, [&](int64_t first, int64_t last, int /*worker*/) {
        for (int shift = 0; shift < encoding.bits; shift += 8) {
          isa.encode(x + first * in.channels, planes.in(call) + shift / 8 * count + in.offset(n, 0, first),
                     (last - first) * in.channels, grid_of(encoding), shift);
        }
      });
    }
    product.run(call, [&](int64_t group, int64_t row, Plane plane, int8_t* codes) {
      const int64_t n = row / out.pixels();
      const Encoding& encoding = encodings.in(call)[n];
      const int8_t* image = planes.in(call) + plane.shift / 8 * count + in.offset(n, group * filter.channels, 0);
      auto taps = window.taps(out.point(row % out.pixels()), filter.size, in.size);
      if (taps[0].count() * taps[1].count() * taps[2].count() < filter.pixels())
        std::fill_n(codes, filter.pixels() * filter.channels, plane.zero(encoding));
      const int64_t length = filter.channels * (whole_rows ? taps[2].count() : 1);
      if (whole_rows) taps[2].last = std::min(taps[2].last, taps[2].first + 1);
      ops::for_each_tap(taps, [&](const ops::Image::Point& tap, const ops::Image::Point& position) {
        std::copy_n(image + in.pixel(position) * in.channels, length, codes + filter.pixel(tap) * filter.channels);
      });
      return encoding;
    });
  };
  return Kernel{run, bytes};
}

}  // namespace dragonet::cpu
