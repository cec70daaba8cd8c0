// Lowers resizing and grid sampling.
#include "backends/qnn/compile/lowering.h"
#include "ops/grid_sample.h"
#include "ops/resize.h"

namespace dragonet::qnn {
namespace {

using namespace ops;

Ref resize(Writer& w, const Resize& op, Ref x, const Shape& shape) {
  bool plain_scales = true;
  bool whole_factors = true;
  for (int axis = 0; axis < op.size.size(); ++axis) {
    const double factor = static_cast<double>(op.size[axis]) / static_cast<double>(x.shape[axis + 1]);
    plain_scales &= op.scales.empty() || op.scales[axis] == factor;
    whole_factors &= op.size[axis] % x.shape[axis + 1] == 0;
  }
  const bool nearest = op.mode < Interpolation::kLinear;
  if (x.rank() == 4 && op.mode == Interpolation::kLinear && (plain_scales || op.align_corners)) {
    return w.emit("ResizeBilinear", {x}, x.element, shape,
                  {flag("align_corners", op.align_corners), flag("half_pixel_centers", !op.align_corners)});
  }
  if (x.rank() == 4 && nearest && plain_scales && whole_factors) {
    return w.emit("ResizeNearestNeighbor", {x}, x.element, shape,
                  {flag("align_corners", false), flag("half_pixel_centers", false)});
  }
  for (int axis = 0; axis < op.size.size(); ++axis) {
    const auto blend_at = [&, size = x.shape[axis + 1]](int64_t position) {
      return op.blend<float>(axis, position, size);
    };
    x = nearest ? take(w, x, axis + 1, op.size[axis], [&](int64_t position) { return blend_at(position).position[0]; })
                : mix_along(w, x, axis + 1, op.size[axis], [&](int64_t position, const auto& add) {
                    const Resize::Blend blend = blend_at(position);
                    for (int i = 0; i < blend.count; ++i) add(blend.position[i], blend.weight[i]);
                  });
  }
  return x;
}

Ref grid_sample(Writer& w, const GridSample& op, const std::vector<Ref>& in, const Shape& shape) {
  if (op.mode == Interpolation::kCubic) return w.refuse("the NPU has no bicubic grid_sample", shape);
  return w.emit("GridSample", in, in[0].element, shape,
                {flag("align_corners", op.align_corners), number("mode", op.mode == Interpolation::kLinear ? 0 : 1),
                 number("padding_mode", static_cast<int64_t>(op.outside))});
}

}  // namespace

Ref mix_along(Writer& w, const Ref& x, int axis, int64_t length, const SourcesOf& add_sources) {
  const AxisSplit split(x.shape, axis);
  std::vector<double> weights(length * split.length);
  for (int64_t i = 0; i < length; ++i) {
    add_sources(i, [&](int64_t source, double weight) { weights[i * split.length + source] += weight; });
  }
  const Ref matrix = w.tabulate(Element::kFloat16, {length, split.length}, [&](int64_t i) { return weights[i]; });
  const Ref lines = transpose(w, x.as({split.outer, split.length, split.inner}), {0, 2, 1});
  Shape shape = x.shape;
  shape[axis] = length;
  return transpose(w, matmul(w, lines, matrix, true), {0, 2, 1}).as(shape);
}

Lowered lower_resample(Writer& w, const NodeToLower& node) {
  if (node.inputs.empty() || !is_real(node.inputs[0].element) || !is_float(node.outputs[0].dtype)) return {};
  if (const auto* op = node.op.as<Resize>()) return {resize(w, *op, node.inputs[0], node.shape())};
  if (const auto* op = node.op.as<GridSample>()) return {grid_sample(w, *op, node.inputs, node.shape())};
  return {};
}

}  // namespace dragonet::qnn
