#pragma once

#include <vector>

#include "backends/cpu/kernels/blocking.h"

namespace dragonet::cpu {

// Presents a channels-last convolution as a matmul whose rows are pointers to input pixels, so that no im2col matrix is
// built. If much of the window falls in the padding, the result is divided into regions, each of which skips the taps
// that read only padding.
class Patches {
 public:
  struct Geometry {
    ops::Window window;
    Shape in, kernel, out;  // The kernel has only the spatial axes.
    int64_t groups = 1;
    int64_t element_bytes = 4;
    bool may_skip = true;
    bool joins_groups = false;  // Allows one task to cover several narrow groups: see `for_each_group`.
  };
  struct Task {
    int64_t region;
    Blocking::Block block;  // Its rows count the region's pixels.
    bool follows = false;   // The worker has just found the same rows for the previous group.
  };
  struct Source {
    const void* images;
    const void* padding;  // Holds one run of padding values for each group.
  };

  Patches(const Geometry& geometry, Threads threads, int64_t& scratch_bytes);

  // A row of the matmul consists of `segments()` runs of `depth()` elements.
  int64_t segments() const { return kernel_.pixels() / (whole_rows_ ? kernel_.size[2] : 1); }
  int64_t depth() const { return kernel_.channels * (whole_rows_ ? kernel_.size[2] : 1); }
  int64_t regions() const { return std::ssize(regions_); }
  bool skips() const { return skips_; }
  // Returns the taps that a region uses. It is valid only if skips() is true.
  std::span<const int64_t> chosen_segments(int64_t region) const { return regions_[region].segments; }

  int64_t tasks() const { return regions_.back().tasks_end; }
  Task operator[](int64_t task) const;
  // Calls `body(task)` for each of a task's groups. Finding the rows takes as long as a narrow group's matmul, so the
  // groups share that work.
  void for_each_group(Task task, const auto& body) const {
    const int64_t first = task.block.matmul * groups_ / group_parts_;
    const int64_t last = (task.block.matmul + 1) * groups_ / group_parts_;
    for (task.block.matmul = first; task.block.matmul < last; ++task.block.matmul, task.follows = true) body(task);
  }
  // Sets the input and output rows of `gemm`, which must be set up for the task's block as if there were one region.
  void bind_rows(Gemm& gemm, const Task& task, const Source& source, const KernelCall& call, int worker) const;
  // Returns a RowKernel, or an empty one if the layer cannot run by rows. It calls `body(call, task, worker)`.
  RowKernel by_rows(auto body) const {
    if (skips_ || window_.stride.size() != 2) return {};
    return RowKernel::under(window_, kernel_.size[1],
                            [body, blocking = regions_[0].blocking, width = out_.size[2]](
                                const KernelCall& call, int64_t first, int64_t last, int worker) {
                              blocking.for_rows(first * width, last * width, [&](const Blocking::Block& block) {
                                body(call, Task{0, block}, worker);
                              });
                            });
  }

 private:
  // A run of neighbouring outputs along one axis, and the taps that are inside the image for any of them.
  struct Span {
    int64_t start, length, first_tap, last_tap;
  };
  using Spans = std::array<Span, 3>;
  struct Region {
    Spans spans;
    std::vector<int64_t> segments;
    Blocking blocking;
    int64_t tasks_end;
  };

  Spans whole() const;
  std::vector<Span> cut_axis(int axis) const;
  std::vector<Spans> cut() const;  // Returns the regions, or none if skipping taps would not pay.
  void find_runs(const Task& task, const Source& source, const KernelCall& call, int worker) const;
  const std::byte* copy_overhanging(const std::byte* row, int64_t x, const Source& source, std::byte* copy) const;
  int64_t run_bytes() const { return depth() * element_bytes_; }

  ops::Window window_;
  ops::Image in_, kernel_, out_;
  ops::Image::Point stride_, dilation_, padding_;
  int64_t element_bytes_, groups_, group_parts_;
  bool whole_rows_, skips_ = false;
  std::vector<Region> regions_;
  Scratch<const void*> runs_;
  Scratch<int64_t> out_rows_;
  Scratch<std::byte> copies_;
};

}  // namespace dragonet::cpu
