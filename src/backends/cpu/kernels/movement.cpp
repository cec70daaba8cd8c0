#include "ops/movement.h"

#include <cstring>

#include "backends/cpu/kernels/kernel.h"
#include "base/strided.h"

namespace dragonet::cpu {

// Handles slices and transposes that copy whole rows.
Result<Kernel> prepare_copy_rows(const KernelRequest& request) {
  const auto* transpose = request.op.as<ops::Transpose>();
  const auto* slice = request.op.as<ops::Slice>();
  if (transpose == nullptr && (slice == nullptr || slice->step != 1)) return Kernel();
  const Dims strides = dense_strides(request.inputs[0].shape);
  Walk<1> rows(request.outputs[0].shape, {transpose != nullptr ? strides.permuted(transpose->order) : strides});
  const auto row = rows.take_row();
  if (row.step[0] != 1) return Kernel();
  const int64_t first_element = slice != nullptr ? slice->start * strides[slice->axis] : 0;
  const int64_t size = size_of(request.inputs[0].dtype);
  return Kernel{[=, row_bytes = row.length * size, threads = request.threads](const KernelCall& call) {
    threads.for_ranges(rows.count(), 4 + row_bytes / 16, [&](int64_t first, int64_t last, int /*worker*/) {
      Walk<1> walk = rows;
      walk.seek(first);
      for (int64_t line = first; line < last; ++line, walk.next())
        std::memcpy(call.outputs[0].data + line * row_bytes, call.inputs[0].data + (first_element + walk[0]) * size,
                    row_bytes);
    });
  }};
}

// Handles transposes that change the innermost axis.
Result<Kernel> prepare_transpose(const KernelRequest& request) {
  const auto* transpose = request.op.as<ops::Transpose>();
  const Shape& shape = request.outputs[0].shape;
  if (transpose == nullptr || size_of(request.inputs[0].dtype) != 4) return Kernel();
  const Dims from = dense_strides(request.inputs[0].shape).permuted(transpose->order);
  const Dims to = dense_strides(shape);

  // Removes from `others` the run of axes that is contiguous in `dense` and evenly strided in `sparse`. Returns the
  // run's length and its stride in `sparse`.
  Shape others = shape;
  const auto take_dense_run = [&](const Dims& dense, const Dims& sparse) {
    int64_t length = 1;
    int64_t stride = 0;
    for (int axis = shape.size() - 1; axis >= 0; --axis) {
      if (others[axis] == 1 || dense[axis] != length || (length > 1 && sparse[axis] != stride * length)) continue;
      if (length == 1) stride = sparse[axis];
      length *= std::exchange(others[axis], 1);
    }
    return std::pair(length, stride);
  };
  const auto rows = take_dense_run(to, from);
  const auto columns = take_dense_run(from, to);
  if (rows.first == 1 || columns.first == 1) return Kernel();
  const Walk<2> planes(others, {from, to});
  // Each plane is divided into strips along its longer side.
  constexpr int64_t kStrip = 256;
  const bool by_rows = rows.first > columns.first;
  const int64_t strips = divide_up(std::max(rows.first, columns.first), kStrip);

  return Kernel{[=, threads = request.threads, &isa = request.isa](const KernelCall& call) {
    threads.for_ranges(planes.count() * strips, rows.first * columns.first / strips / 2,
                       [&](int64_t first, int64_t last, int /*worker*/) {
                         Walk<2> plane = planes;
                         for (int64_t task = first; task < last; ++task) {
                           plane.seek(task / strips);
                           const int64_t row = by_rows ? task % strips * kStrip : 0;
                           const int64_t column = by_rows ? 0 : task % strips * kStrip;
                           isa.transpose(call.input(0) + plane[0] + row * rows.second + column, rows.second,
                                         call.output() + plane[1] + column * columns.second + row, columns.second,
                                         by_rows ? std::min(kStrip, rows.first - row) : rows.first,
                                         by_rows ? columns.first : std::min(kStrip, columns.first - column));
                         }
                       });
  }};
}

// Writes each output row once, from all the inputs, on the thread that is likely to read it next.
Result<Kernel> prepare_concat(const KernelRequest& request) {
  const auto* concat = request.op.as<ops::Concat>();
  if (concat == nullptr) return Kernel();
  const AxisSplit split(request.outputs[0].shape, concat->axis);
  const int64_t unit = split.inner * size_of(request.outputs[0].dtype);
  const bool is_along_rows = concat->axis == request.outputs[0].rank() - 1;
  const int64_t row_bytes = (is_along_rows ? request.out_stride() : split.length) * unit;
  const auto run = [=, axis = concat->axis, threads = request.threads](const KernelCall& call) {
    threads.for_ranges(split.outer, split.length * unit / 16, [&](int64_t first, int64_t last, int /*worker*/) {
      for (int64_t row = first; row < last; ++row) {
        std::byte* out = call.outputs[0].data + row * row_bytes;
        for (const TensorView& part : call.inputs) {
          const int64_t bytes = part.shape()[axis] * unit;
          // Interleaving real and imaginary parts copies one float at a time, which is not worth a call.
          if (bytes == sizeof(float)) {
            std::memmove(out, part.data + row * bytes, sizeof(float));
          } else {
            std::memmove(out, part.data + row * bytes, bytes);
          }
          out += bytes;
        }
      }
    });
  };
  return Kernel{run, 0, {}, is_along_rows};
}

}  // namespace dragonet::cpu
