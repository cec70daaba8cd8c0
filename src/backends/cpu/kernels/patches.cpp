#include "backends/cpu/kernels/patches.h"

#include <cstring>

namespace dragonet::cpu {

Patches::Patches(const Geometry& geometry, Threads threads, int64_t& scratch_bytes)
    : window_(geometry.window),
      in_(geometry.in, true),
      kernel_(ops::image_shape(1, in_.channels / geometry.groups, geometry.kernel, true), true),
      out_(geometry.out, true),
      stride_(ops::as_point(window_.stride, 1)),
      dilation_(ops::as_point(window_.dilation, 1)),
      padding_(ops::as_point(window_.pad_before, 0)),
      element_bytes_(geometry.element_bytes),
      groups_(geometry.groups),
      group_parts_(geometry.groups),
      // With few channels, a run of one pixel is too short to be worth a pointer, so a run is a whole kernel row.
      whole_rows_(geometry.groups == 1 && dilation_[2] == 1 && in_.channels < 16) {
  // A narrow group's matmul is too small to be divided into regions.
  const bool has_narrow_groups = groups_ > 1 && out_.channels <= 2 * kPanelWidth * groups_;
  std::vector<Spans> parts = geometry.may_skip && !whole_rows_ && !has_narrow_groups ? cut() : std::vector<Spans>();
  skips_ = !parts.empty();
  if (!skips_) parts = {whole()};
  if (geometry.joins_groups && has_narrow_groups) {
    const bool has_enough_rows =
        threads.count() == 1 || out_.batch * out_.pixels() >= Blocking::kMaxRows * threads.count();
    group_parts_ = has_enough_rows ? 1 : std::min<int64_t>(groups_, threads.count());
  }
  for (const Spans& spans : parts) {
    std::vector<int64_t> taps;
    for (int64_t y = spans[1].first_tap; y < spans[1].last_tap && skips_; ++y) {
      for (int64_t x = spans[2].first_tap; x < spans[2].last_tap; ++x) taps.push_back(kernel_.pixel({0, y, x}));
    }
    const Blocking blocking(group_parts_, out_.batch * spans[0].length * spans[1].length * spans[2].length,
                            out_.channels / geometry.groups, segments() * depth() * (groups_ / group_parts_),
                            threads.count());
    regions_.push_back({spans, taps, blocking, (regions_.empty() ? 0 : tasks()) + blocking.tasks()});
  }
  runs_ = Scratch<const void*>::reserve(scratch_bytes, Blocking::kMaxRows * segments(), threads.count());
  out_rows_ = Scratch<int64_t>::reserve(scratch_bytes, Blocking::kMaxRows, threads.count());
  // Kernel rows that overhang the image are copied here, together with their padding.
  copies_ = Scratch<std::byte>::reserve(
      scratch_bytes, whole_rows_ ? Blocking::kMaxRows * segments() * run_bytes() + 2 * kOverread : 0, threads.count());
}

std::vector<Patches::Span> Patches::cut_axis(int axis) const {
  const int64_t size = out_.size[axis];
  std::vector<int64_t> edges = {0, size};
  for (int64_t tap = 0; tap < kernel_.size[axis]; ++tap) {
    for (const int64_t edge : {int64_t{0}, in_.size[axis]})
      edges.push_back(std::min(
          divide_up(std::max<int64_t>(edge + padding_[axis] - tap * dilation_[axis], 0), stride_[axis]), size));
  }
  std::ranges::sort(edges);
  std::vector<Span> spans;
  for (size_t i = 1; i < edges.size(); ++i) {
    if (edges[i] == edges[i - 1]) continue;
    const ops::Taps taps = window_.taps(axis - 1, edges[i - 1], kernel_.size[axis], in_.size[axis]);
    spans.push_back({edges[i - 1], edges[i] - edges[i - 1], taps.first, taps.first + taps.count()});
  }
  return spans;
}

Patches::Spans Patches::whole() const {
  Spans spans{};
  for (int axis = 0; axis < 3; ++axis) spans[axis] = {0, out_.size[axis], 0, kernel_.size[axis]};
  return spans;
}

std::vector<Patches::Spans> Patches::cut() const {
  constexpr int64_t kMostTaps = 49;
  if (window_.stride.size() != 2 || kernel_.pixels() > kMostTaps || kernel_.pixels() == 1) return {};
  // Fetching a weight takes as long as using it for about a tile of rows.
  const auto cost = [&](const Spans& spans) {
    return static_cast<double>((spans[1].last_tap - spans[1].first_tap) * (spans[2].last_tap - spans[2].first_tap)) *
           static_cast<double>(out_.batch * spans[1].length * spans[2].length + kTileRows);
  };
  std::vector<Spans> parts;
  double total = 0;
  const std::vector<Span> columns = cut_axis(2);
  for (const Span& down : cut_axis(1)) {
    for (const Span& across : columns) total += cost(parts.emplace_back(Spans{whole()[0], down, across}));
  }
  return total < 0.9 * cost(whole()) ? parts : std::vector<Spans>();
}

Patches::Task Patches::operator[](int64_t task) const {
  const auto region = std::ranges::upper_bound(regions_, task, {}, &Region::tasks_end);
  return {region - regions_.begin(), region->blocking[task - (region->tasks_end - region->blocking.tasks())]};
}

void Patches::find_runs(const Task& task, const Source& source, const KernelCall& call, int worker) const {
  const Region& region = regions_[task.region];
  const auto& [deep, down, across] = region.spans;
  const Blocking::Block& block = task.block;
  const void** const runs = runs_.in(call, worker);
  int64_t* const out_rows = out_rows_.in(call, worker);
  std::byte* copies = copies_.in(call, worker);
  const auto* images = static_cast<const std::byte*>(source.images);
  const int64_t pixel_bytes = in_.channels * element_bytes_;
  const int64_t last_inside = in_.size[2] - (whole_rows_ ? kernel_.size[2] : 1);
  const int64_t last_tap = whole_rows_ ? 1 : across.last_tap;
  const int64_t stride = stride_[2];
  const void** next = runs;

  // The block is taken an output row at a time, along which each tap's pointer advances evenly.
  for (int64_t done = 0, count = 0; done < block.rows; done += count) {
    const int64_t line = (block.row + done) / across.length;
    const int64_t image = line / down.length / deep.length;
    const ops::Image::Point at = {line / down.length % deep.length, down.start + line % down.length,
                                  across.start + (block.row + done) % across.length};
    count = std::min(block.rows - done, across.start + across.length - at[2]);
    for (int64_t i = 0; i < count && skips_; ++i)
      out_rows[done + i] = image * out_.pixels() + out_.pixel(at) + i - block.row;
    next = runs + done;
    for (int64_t kz = 0; kz < kernel_.size[0]; ++kz) {
      for (int64_t ky = down.first_tap; ky < down.last_tap; ++ky) {
        const int64_t z = at[0] * stride_[0] - padding_[0] + kz * dilation_[0];
        const int64_t y = at[1] * stride_[1] - padding_[1] + ky * dilation_[1];
        const bool inside = z >= 0 && z < in_.size[0] && y >= 0 && y < in_.size[1];
        for (int64_t kx = across.first_tap; kx < last_tap; ++kx, next += block.rows) {
          if (!inside) {
            std::fill_n(next, count, source.padding);
            continue;
          }
          const std::byte* row = images + (image * in_.pixels() + in_.pixel({z, y, 0})) * pixel_bytes;
          const int64_t left = at[2] * stride - padding_[2] + kx * dilation_[2];
          const auto overhanging = [&](int64_t i) -> const void* {
            if (!whole_rows_) return source.padding;
            return copy_overhanging(row, left + i * stride, source, std::exchange(copies, copies + run_bytes()));
          };
          int64_t first = 0;
          int64_t last = count;
          for (; first < last && left + first * stride < 0; ++first) next[first] = overhanging(first);
          for (; last > first && left + (last - 1) * stride > last_inside; --last)
            next[last - 1] = overhanging(last - 1);
          for (int64_t i = first; i < last; ++i) next[i] = row + (left + i * stride) * pixel_bytes;
        }
      }
    }
  }
}

void Patches::bind_rows(Gemm& gemm, const Task& task, const Source& source, const KernelCall& call, int worker) const {
  const Region& region = regions_[task.region];
  const void** const runs = runs_.in(call, worker);
  gemm.gather = runs;
  gemm.depth = depth();
  gemm.segments = gemm.panel_segments = segments();
  if (skips_) {
    gemm.segments = std::ssize(region.segments);
    gemm.chosen_segments = region.segments.data();
    gemm.out_rows = out_rows_.in(call, worker);
  }
  gemm.gather_offset = task.block.matmul * kernel_.channels;
  if (!task.follows) find_runs(task, source, call, worker);
}

const std::byte* Patches::copy_overhanging(const std::byte* row, int64_t x, const Source& source,
                                           std::byte* copy) const {
  const int64_t pixel_bytes = in_.channels * element_bytes_;
  const int64_t first = std::max<int64_t>(x, 0);
  const int64_t last = std::min(x + kernel_.size[2], in_.size[2]);
  std::memcpy(copy, source.padding, run_bytes());
  if (first < last)
    std::memcpy(copy + (first - x) * pixel_bytes, row + first * pixel_bytes, (last - first) * pixel_bytes);
  return copy;
}

}  // namespace dragonet::cpu
