// 3x3 convolution by Winograd's F(m x m, 3 x 3): (m + 2)^2 multiplications for a tile where direct takes 9 m^2.
#include "backends/cpu/kernels/kernel.h"
#include "ops/conv.h"

namespace dragonet::cpu {
namespace {

struct Geometry {
  int64_t size;  // m
  Shape in, out;

  int64_t side() const { return size + 2; }
  int64_t points() const { return side() * side(); }
  int64_t tiles_down() const { return divide_up(out[1], size); }
  int64_t tiles_across() const { return divide_up(out[2], size); }
  int64_t tiles() const { return out[0] * tiles_down() * tiles_across(); }

  // In multiply-adds. Transforming a value costs about 32 of them. A weight takes about 12 to arrive from memory,
  // which overlaps with using it; that is what limits small images, whose weights grow by (m + 2)^2 / 9.
  double cost() const {
    const auto uses = static_cast<double>(tiles());
    return static_cast<double>(points()) * (static_cast<double>(in[3] * out[3]) * std::max(uses + 3, 12.0) +
                                            32 * uses * static_cast<double>(in[3] + out[3]));
  }
  double direct_cost() const {
    return 9 * static_cast<double>(in[3] * out[3]) * static_cast<double>(out.slice(0, 3).product() + 3);
  }
};

class Winograd {
 public:
  Winograd(const KernelRequest& request, const ops::Conv& conv, const Geometry& geometry)
      : g_(geometry),
        padding_(conv.window.pad_before),
        isa_(&request.isa),
        loops_(geometry.size == 2 ? request.isa.winograd2 : request.isa.winograd4),
        threads_(request.threads),
        epilogue_(conv.activation, request.isa),
        in_stride_(round_up(g_.in[3], kPanelWidth)),
        out_stride_(round_up(g_.out[3], kPanelWidth)),
        point_floats_(panel_floats(g_.in[3], g_.out[3])) {
    // A block's transformed tiles should stay in a 512 KB L2, but the weights are read again for each block.
    const int64_t fitting = (384 << 10) / (4 * g_.points() * (in_stride_ + out_stride_));
    const int64_t least = g_.points() * point_floats_ * 4 > (1 << 20) ? 10 * kTileRows : 3 * kTileRows;
    blocks_ = divide_up(g_.tiles(), std::max(fitting / kTileRows * kTileRows, least));
    // With enough blocks each thread takes its own; otherwise all work on one at a time.
    separately_ = blocks_ >= 2 * int64_t{threads_.count()};
    if (separately_) blocks_ = std::min(round_up(blocks_, threads_.count()), g_.tiles());
    // The extra cache line keeps a tile's points, which are written together, out of one cache set.
    in_step_ = (divide_up(g_.tiles(), blocks_) * in_stride_) | kPanelWidth;
    out_step_ = (divide_up(g_.tiles(), blocks_) * out_stride_) | kPanelWidth;
    const int copies = separately_ ? threads_.count() : 1;
    inputs_ = Scratch<float>::reserve(scratch_bytes_, g_.points() * in_step_, copies);
    products_ = Scratch<float>::reserve(scratch_bytes_, g_.points() * out_step_, copies);
  }

  int64_t scratch_bytes() const { return scratch_bytes_; }

  Status transform_weights(const float* panels, WeightCache& cache) {
    const int64_t depth = g_.in[3];
    const auto transform = [&]() -> Result<Buffer> {
      DGN_LET(Buffer weights, Buffer::allocate(g_.points() * point_floats_ * 4));
      threads_.for_each(out_stride_ / kPanelWidth, [&](int64_t panel, int /*worker*/) {
        for (int64_t c = 0; c < depth; ++c) {
          loops_.weights(panels + (panel * 9 * depth + c) * kPanelWidth, depth * kPanelWidth,
                         weights.as<float>() + (panel * depth + c) * kPanelWidth, point_floats_);
        }
      });
      return weights;
    };
    DGN_LET(zeros_, Buffer::allocate(depth * 4));
    DGN_LET(weights_, cache.get(g_.size, transform));
    return {};
  }

  void operator()(const KernelCall& call) const {
    const Threads alone(1);
    (separately_ ? threads_ : alone).for_each(blocks_, [&](int64_t block, int worker) {
      const int64_t each = g_.tiles() / blocks_;
      const int64_t longer = g_.tiles() % blocks_;
      run_block(call, block * each + std::min(block, longer), each + (block < longer ? 1 : 0), worker,
                separately_ ? alone : threads_);
    });
  }

 private:
  struct Corner {
    int64_t image, y, x;
  };

  Corner corner(int64_t tile) const {
    const int64_t line = tile / g_.tiles_across();
    return {line / g_.tiles_down(), line % g_.tiles_down() * g_.size, tile % g_.tiles_across() * g_.size};
  }

  void run_block(const KernelCall& call, int64_t first, int64_t count, int owner, Threads threads) const {
    float* inputs = inputs_.in(call, owner);
    float* products = products_.in(call, owner);
    threads.for_each(
        count, [&](int64_t i, int /*worker*/) { transform_input(call, corner(first + i), inputs + i * in_stride_); });
    threads.for_each(g_.points(), [&](int64_t point, int /*worker*/) {
      isa_->gemm({.rows = count,
                  .columns = g_.out[3],
                  .depth = g_.in[3],
                  .a = inputs + point * in_step_,
                  .a_stride = in_stride_,
                  .panels = weights_.as<float>() + point * point_floats_,
                  .out = products + point * out_step_,
                  .out_stride = out_stride_});
    });
    threads.for_each(count, [&](int64_t i, int /*worker*/) {
      transform_output(call, corner(first + i), products + i * out_stride_);
    });
  }

  void transform_input(const KernelCall& call, const Corner& at, float* transformed) const {
    std::array<const float*, 36> pixels;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    const float** next = pixels.data();
    for (int64_t y = at.y - padding_[0]; y < at.y - padding_[0] + g_.side(); ++y) {
      for (int64_t x = at.x - padding_[1]; x < at.x - padding_[1] + g_.side(); ++x) {
        const bool inside = y >= 0 && y < g_.in[1] && x >= 0 && x < g_.in[2];
        *next++ = inside ? call.input(0) + ((at.image * g_.in[1] + y) * g_.in[2] + x) * g_.in[3] : zeros_.as<float>();
      }
    }
    loops_.input({.channels = g_.in[3], .transformed = transformed, .transformed_step = in_step_, .in = pixels.data()});
  }

  void transform_output(const KernelCall& call, const Corner& at, float* transformed) const {
    const int64_t offset = ((at.image * g_.out[1] + at.y) * g_.out[2] + at.x) * g_.out[3];
    const float* residual = call.input(ops::kResidual);
    const WinogradTile tile{.channels = g_.out[3],
                            .transformed = transformed,
                            .transformed_step = out_step_,
                            .out = call.output() + offset,
                            .out_row_step = g_.out[2] * g_.out[3],
                            .rows = std::min(g_.size, g_.out[1] - at.y),
                            .columns = std::min(g_.size, g_.out[2] - at.x),
                            .bias = call.input(ops::kBias),
                            .residual = residual != nullptr ? residual + offset : nullptr,
                            .clamp = epilogue_.clamp()};
    loops_.output(tile);
    epilogue_.finish(tile.out, tile.rows, tile.columns * tile.channels, tile.out_row_step);
  }

  Geometry g_;
  Dims padding_;
  const Isa* isa_;
  WinogradLoops loops_;
  Threads threads_;
  Epilogue epilogue_;
  int64_t in_stride_, out_stride_, point_floats_;
  int64_t blocks_ = 0, in_step_ = 0, out_step_ = 0, scratch_bytes_ = 0;
  bool separately_ = false;
  Scratch<float> inputs_, products_;
  Buffer weights_, zeros_;
};

}  // namespace

Result<Kernel> prepare_winograd(const KernelRequest& request) {
  const auto* conv = request.op.as<ops::Conv>();
  if (conv == nullptr || request.packed_weight == nullptr || request.inputs[0].rank() != 4 || conv->groups != 1 ||
      !conv->window.stride.all_are(1) || !conv->window.dilation.all_are(1) ||
      !request.inputs[ops::kWeight].shape.slice(1, 3).all_are(3)) {
    return Kernel();
  }
  const Geometry small{2, request.inputs[0].shape, request.outputs[0].shape};
  const Geometry large{4, small.in, small.out};
  const Geometry& best = small.cost() <= large.cost() ? small : large;
  // It costs memory and a little accuracy, so it must win clearly.
  if (best.cost() > 0.85 * best.direct_cost()) return Kernel();
  Winograd kernel(request, *conv, best);
  DGN_TRY(kernel.transform_weights(request.packed_weight, request.cache));
  return Kernel{kernel, kernel.scratch_bytes()};
}

}  // namespace dragonet::cpu
