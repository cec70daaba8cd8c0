#include "images.h"

#include "media/image/preparation.h"
#include "media/image/tiling.h"

namespace dragonet::python {
namespace {

// The array is [rows, columns], or [rows, columns, channels] with the channels side by side.
image::Plane plane_from(const Array& array) {
  const auto [view, given] = input_from(array);
  const Shape& shape = view.shape();
  if (view.type.dtype != DType::kUInt8 || shape.size() < 2 || shape.size() > 3 || shape.product() == 0)
    throw Failure(cat("pixels must be uint8 of [height, width] or [height, width, channels], not ", view.type));
  // NumPy gives an axis of one element any stride.
  Dims strides = *given;
  int64_t bytes = 1;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) {
      strides[axis] = 0;
    } else if (strides[axis] < 1 || (axis == 2 && strides[axis] != 1)) {
      throw Failure("the pixels are not in the order of rows, columns and channels; use numpy.ascontiguousarray");
    }
    bytes += (shape[axis] - 1) * strides[axis];
  }
  return {view.as<uint8_t>(), bytes, strides[0], strides[1]};
}

// The fields of a frame that Python gives as a dict.
struct FrameFields {
  image::Frame frame;

  void fields(auto& field) {
    field("format", frame.format);
    field("width", frame.size.width);
    field("height", frame.size.height);
    field("rotation", frame.rotation);
    field("mirrored", frame.mirrored);
    field("matrix", frame.matrix);
    field("range", frame.range);
  }
};

image::FramePlan plan_from(nb::handle metadata, nb::handle port, nb::handle fields, const std::vector<Array>& planes) {
  image::Frame frame = record_from<FrameFields>(fields).frame;
  for (size_t i = 0; i < std::min(planes.size(), frame.planes.size()); ++i) frame.planes[i] = plane_from(planes[i]);
  const auto preparation = unwrap(image::Preparation::from_metadata(tree_from(metadata)));
  return unwrap(image::FramePlan::of(preparation, record_from<schema::Port>(port), frame));
}

nb::object prepare_frame(nb::handle metadata, nb::handle port, nb::handle fields, const std::vector<Array>& planes) {
  const image::FramePlan plan = plan_from(metadata, port, fields, planes);
  const Tensor tensor = unwrap(Tensor::allocate(plan.type()));
  without_gil([&] { return plan.write(tensor.view().data, MemoryBudget()); });
  return to_python(tensor);
}

void map_boxes(nb::handle metadata, nb::handle port, nb::handle fields,
               const nb::ndarray<float, nb::c_contig, nb::device::cpu>& boxes, bool as_stored) {
  unwrap(plan_from(metadata, port, fields, {}).map_boxes({boxes.data(), boxes.size()}, as_stored));
}

nb::tuple place_frame(nb::handle metadata, nb::handle port, nb::handle fields) {
  const auto [x, y, size] = plan_from(metadata, port, fields, {}).placement();
  return nb::make_tuple(x, y, size.width, size.height);
}

image::Tiling tiling_from(nb::handle description) {
  auto tiling = record_from<image::Tiling>(description);
  unwrap(tiling.validate());
  return tiling;
}

// Returns the rows and columns of tiles into which a photo of this size is cut.
std::pair<int64_t, int64_t> tile_grid(nb::handle description, int64_t width, int64_t height) {
  const image::Tiling tiling = tiling_from(description);
  const image::TileLayout* layout = unwrap(image::layout_of(tiling, {width, height}));
  return {layout->rows, layout->columns};
}

nb::tuple cut_tiles(nb::handle description, const Array& pixels) {
  const image::Tiling tiling = tiling_from(description);
  const image::Frame frame = frame_from(pixels);
  const image::Tiles tiles = without_gil([&] { return image::Tiles::cut(tiling, frame, MemoryBudget()); });
  const TensorType one{DType::kFloat32, {3, tiling.tile_height, tiling.tile_width}};
  const Tensor all = unwrap(Tensor::allocate({one.dtype, {tiles.count(), 3, tiling.tile_height, tiling.tile_width}}));
  for (int64_t i = 0; i < tiles.count(); ++i) unwrap(tiles.write(i, {one, all.view().data + i * one.bytes()}));
  return nb::make_tuple(to_python(all), to_python(Tree(unwrap(image::layout_of(tiling, frame.size))->text)));
}

}  // namespace

image::Frame frame_from(const Array& pixels) {
  if (pixels.ndim() != 3 || pixels.shape(2) != 3) throw Failure("a photo's pixels must be [height, width, 3]");
  const image::Size size{static_cast<int64_t>(pixels.shape(1)), static_cast<int64_t>(pixels.shape(0))};
  return {image::PixelFormat::kRgb, size, {plane_from(pixels)}};
}

std::vector<image::Frame> frames_from(const std::vector<Array>& photos) {
  std::vector<image::Frame> frames;
  std::ranges::transform(photos, std::back_inserter(frames), [](const Array& own) { return frame_from(own); });
  return frames;
}

void bind_images(nb::module_& module) {
  module.def("prepare_frame", prepare_frame);
  module.def("place_frame", place_frame);
  module.def("map_boxes", map_boxes);
  module.def("tile_grid", tile_grid);
  module.def("cut_tiles", cut_tiles);
  module.def("content_hash",
             [](const Array& pixels) { return unwrap(image::content_hash(frame_from(pixels), MemoryBudget())); });
}

}  // namespace dragonet::python
