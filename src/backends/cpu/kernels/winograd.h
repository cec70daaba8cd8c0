// Convolution by Winograd's algorithm. Along one axis, it computes `size` outputs with size + taps - 1 multiplications,
// where direct convolution takes size * taps. A dilated convolution runs as one undilated convolution for each phase.
//
// The transforms mix a tile's pixels, so every result has the rounding error of the tile's largest pixel. A float tile
// in which that error would show is computed directly.
//
// winograd_plan.cpp chooses the transforms, winograd.cpp runs them, and winograd_outliers.cpp handles those tiles.
#pragma once

#include <optional>

#include "backends/cpu/kernels/kernel.h"

namespace dragonet::cpu {

class Winograd {
 public:
  // A tile has at most this many points. With more, floats would lose too many digits.
  static constexpr int64_t kMostPoints = 64;
  // A block has at most this many tiles.
  static constexpr int64_t kMostTiles = int64_t{28} * kTileRows;
  // Transforming one weight takes as long as this many multiply-adds.
  static constexpr double kTransformCost = 7;

  struct Axis {
    const WinogradLine* line;  // Null if the kernel has only one tap along this axis.
    int64_t in, out, dilation, padding;
    int64_t in_stride, out_stride, tap_stride;  // These count pixels and taps.

    int64_t size() const { return line != nullptr ? line->size : 1; }
    int64_t taps() const { return line != nullptr ? line->taps : 1; }
    int64_t points() const { return size() + taps() - 1; }
    int64_t tiles_in_phase() const { return divide_up(divide_up(out, dilation), size()); }
    int64_t tiles() const { return std::min(dilation, out) * tiles_in_phase(); }
    int64_t start(int64_t tile) const { return tile / tiles_in_phase() + tile % tiles_in_phase() * size() * dilation; }
    int64_t outputs_from(int64_t start) const { return std::min(divide_up(out - start, dilation), size()); }
    // Returns the input position of one of a tile's points, which may be in the padding.
    int64_t position(int64_t start, int64_t point) const { return start - padding + point * dilation; }
    bool has(int64_t position) const { return position >= 0 && position < in; }
  };

  // The transforms of one layer. The inner axis always has a transform.
  struct Plan {
    Axis outer, inner;
    int64_t batch, inputs, outputs;  // `inputs` and `outputs` count channels.
    bool is_integer;

    int64_t points() const { return outer.points() * inner.points(); }
    int64_t tiles() const { return batch * outer.tiles() * inner.tiles(); }
    int64_t number_bytes() const { return is_integer ? 2 : 4; }
    int64_t divisor() const { return inner.line->divisor * (outer.line != nullptr ? outer.line->divisor : 1); }
    // Returns the size of the transformed weights.
    int64_t weight_bytes() const { return points() * panel_floats(inputs, outputs) * number_bytes(); }
    // Returns whether the transformed weights are kept between runs.
    bool keeps_weights() const;
  };

  struct Layer {
    const ops::Window& window;
    Shape in, kernel, out;  // The kernel has only the spatial axes.
    // For an integer layer, this returns a bound on the accumulators' magnitude. It is null for a float layer.
    std::function<int64_t()> largest_sum;
  };

  // The arguments that differ from call to call.
  struct Operands {
    const void* images;  // Integer images must be followed by kAlignment readable bytes.
    float* out = nullptr;
    const float* residual = nullptr;
    const float* bias = nullptr;
    const float* scales = nullptr;
    float scale = 1;
    // An integer layer passes its floats to this after the bias, and ignores `out`.
    const Scaling* results = nullptr;
  };

  // Returns the fastest plan, if it takes less than `share` of the direct algorithm's time. The choice does not depend
  // on the number of threads, so neither do the results.
  static std::optional<Plan> choose(const Isa& isa, const Layer& layer, double share = 0.9);
  // `panel_bytes` is the size of one panel of the request's constant weight.
  static Result<Winograd> make(const KernelRequest& request, const Plan& plan, const ops::Unary& activation,
                               int64_t panel_bytes, int64_t& scratch_bytes);
  void run(const KernelCall& call, const Operands& operands) const;

 private:
  struct Block {
    int64_t first, count;  // These count tiles.
    std::byte* inputs;
  };
  struct Corner {
    int64_t image, outer, inner;
  };

  Winograd(const KernelRequest& request, const Plan& plan, const ops::Unary& activation, int64_t panel_bytes,
           int64_t& scratch_bytes);
  Corner corner(int64_t tile) const;
  int64_t panel_numbers() const { return plan_.inputs * kPanelWidth; }
  const std::byte* taps_of(int64_t panel, std::byte* buffer) const;
  void transform_weights(const std::byte* taps, int64_t inputs, int64_t outer_point, std::byte* out,
                         int64_t point_stride) const;
  void transform_input(const Operands& operands, const Corner& at, std::byte* partial, std::byte* out) const;
  bool has_uneven_pixels(const KernelCall& call, const Operands& operands) const;
  bool is_uneven(const float* peaks, const Corner& at) const;
  void compute_directly(const Operands& operands, const Corner& at, int64_t column, int64_t columns) const;
  void multiply_slice(const KernelCall& call, const Block& block, int64_t panel, int64_t panels, int64_t first,
                      int worker) const;
  Upcoming next_taps(int64_t panel, int64_t panels, int64_t first, int64_t point) const;
  void transform_output(const Operands& operands, const Corner& at, int64_t column, int64_t columns,
                        const float* products, const KernelCall& call, int worker) const;

  Plan plan_;
  const Isa* isa_;
  Threads threads_;
  Epilogue epilogue_;
  const std::byte* panels_;
  int64_t panel_bytes_, panel_count_, out_stride_;
  // A task multiplies one block of tiles by `group_` panels.
  int64_t blocks_ = 0, group_ = 0;
  int64_t slice_;  // The number of input channels whose weights are transformed at a time.
  bool keeps_weights_ = false, separately_ = false;
  int64_t in_stride_ = 0, in_point_stride_ = 0, out_point_stride_ = 0;
  uint32_t inverse_ = 1;
  Scratch<std::byte> inputs_, partial_, widened_, weight_row_;
  Scratch<float> products_, results_;
  Scratch<float> peaks_;  // The largest magnitude in each input pixel.
  Buffer weights_, zeros_;
};

}  // namespace dragonet::cpu
