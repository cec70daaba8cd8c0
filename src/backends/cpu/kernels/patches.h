#pragma once

#include <vector>

#include "backends/cpu/kernels/blocking.h"

namespace dragonet::cpu {

// A channels-last convolution as a matrix product whose rows are pointers to input pixels, so that no patch matrix is
// built. Where much of the window falls in the padding, the result is cut into regions that each leave out their idle
// taps.
class Patches {
 public:
  struct Geometry {
    ops::Window window;
    Shape in, kernel, out;  // The kernel has only the spatial axes.
    int64_t groups = 1;
    int64_t element_bytes = 4;
    bool may_skip = true;
    bool joins_groups = false;  // A task may be of several narrow groups: see `for_each_group`.
  };
  struct Task {
    int64_t region;
    Blocking::Block block;  // Its rows count the region's pixels.
    bool follows = false;   // The worker has just been aimed at the same rows of the group before.
  };
  struct Source {
    const void* images;
    const void* padding;  // One run for each group.
  };

  Patches(const Geometry& geometry, Threads threads, int64_t& scratch_bytes);

  // A row of the product is so many runs, each so long.
  int64_t segments() const { return kernel_.pixels() / (whole_rows_ ? kernel_.size[2] : 1); }
  int64_t depth() const { return kernel_.channels * (whole_rows_ ? kernel_.size[2] : 1); }
  int64_t regions() const { return std::ssize(regions_); }
  bool skips() const { return skips_; }
  // Only if it skips.
  std::span<const int64_t> chosen_segments(int64_t region) const { return regions_[region].segments; }

  int64_t tasks() const { return regions_.back().tasks_end; }
  Task operator[](int64_t task) const;
  // Calls `body(task)` for each of a task's groups. Finding the rows takes as long as a narrow group's product, so they
  // are found once.
  void for_each_group(Task task, const auto& body) const {
    const int64_t first = task.block.product * groups_ / group_parts_;
    const int64_t last = (task.block.product + 1) * groups_ / group_parts_;
    for (task.block.product = first; task.block.product < last; ++task.block.product, task.follows = true) body(task);
  }
  // Says where the task's rows come from and go. `gemm` is for the task's block, as if there were only one region.
  void aim(Gemm& gemm, const Task& task, const Source& source, const KernelCall& call, int worker) const;
  // The way to run by rows of the image, if there is one. `body` is given the call, a Task and the worker.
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
  // Neighbouring outputs along one axis, and the taps that any of them has inside the image.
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
  std::vector<Spans> cut() const;  // Empty if that would not pay.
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
