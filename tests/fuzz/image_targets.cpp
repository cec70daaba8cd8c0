#include "image_targets.h"

#include <sys/mman.h>

#include "base/file.h"
#include "base/json.h"
#include "format/tree_codec.h"
#include "frame_files.h"
#include "media/image/preparation.h"
#include "media/image/tiling.h"

namespace dragonet::test {
namespace {

constexpr int64_t kImageMemory = 1 << 20;

// An input of "frame" or of "tiling", as an encoded tree.
struct ImageCase {
  image::Frame frame;
  Tree metadata;
  schema::Port port;
  image::Tiling tiling;
  std::vector<std::vector<uint8_t>> memory;

  void fields(auto& field) {
    field("format", frame.format);
    field("width", frame.size.width);
    field("height", frame.size.height);
    field("rotation", frame.rotation);
    field("mirrored", frame.mirrored);
    field("luma_bytes", frame.planes[0].bytes);
    field("luma_row_stride", frame.planes[0].row_stride);
    field("luma_pixel_stride", frame.planes[0].pixel_stride);
    field("chroma_bytes", frame.planes[1].bytes);
    field("chroma_row_stride", frame.planes[1].row_stride);
    field("chroma_pixel_stride", frame.planes[1].pixel_stride);
    field("metadata", metadata);
    field("port", port);
    field("tiling", tiling);
  }

  // Each plane gets just its bytes, so that the sanitizer sees a read beyond them.
  Status read(std::string_view input) {
    DGN_LET(const Tree tree, decode(bytes_over(input).span()));
    DGN_TRY(from_tree(tree, *this));
    frame.planes[2] = frame.planes[1];
    for (image::Plane& plane : frame.planes) {
      DGN_REQUIRE(plane.bytes >= 0 && plane.bytes <= kImageMemory, "a plane is too large");
      plane.data = memory.emplace_back(plane.bytes, 200).data();
    }
    return {};
  }
};

}  // namespace

Status run_photo(std::string_view input) {
  const Descriptor file(memfd_create("photo", MFD_CLOEXEC));
  must(write_all(file.get(), bytes_over(input).span()));
  DGN_LET(const image::Image photo, runner::read_photo(cat("/proc/self/fd/", file.get())));
  must(image::content_hash(photo.frame(), MemoryBudget()));
  return {};
}

Status run_frame(std::string_view input) {
  ImageCase given;
  DGN_TRY(given.read(input));
  DGN_TRY(given.port.type.validate());
  DGN_LET(const auto preparation, image::Preparation::from_metadata(given.metadata));
  DGN_LET(const auto plan, image::FramePlan::of(preparation, given.port, given.frame));
  std::array<float, 4> box = {-1, 2, 3e38F, NAN};
  must(plan.map_boxes(box, true));
  DGN_TRY(expect_at_most(kImageMemory, plan.type().bytes(), "bytes"));
  std::vector<std::byte> tensor(plan.type().bytes());
  return plan.write(tensor.data(), MemoryBudget(kImageMemory));
}

Status run_tiling(std::string_view input) {
  ImageCase given;
  DGN_TRY(given.read(input));
  DGN_TRY(given.tiling.validate());
  DGN_LET(const auto tiles, image::Tiles::cut(given.tiling, given.frame, MemoryBudget(kImageMemory)));
  const TensorType type{DType::kFloat32, {3, given.tiling.tile_height, given.tiling.tile_width}};
  std::vector<std::byte> tensor(type.bytes());
  for (int64_t i = 0; i < tiles.count(); ++i) must(tiles.write(i, {type, tensor.data()}));
  return {};
}

void add_image_seeds(std::vector<Seed>& seeds) {
  seeds.push_back({"photo", cat("P6 # by hand\n3 2\n255\n", std::string(18, 'x'))});
  seeds.push_back({"photo", cat("P5\n2 3 1023\n", std::string(12, '\1'))});
  const std::string header = "{'descr': '|u1', 'fortran_order': False, 'shape': (2, 3, 4), }";
  const std::string version_and_length{1, 0, static_cast<char>(header.size()), 0};
  seeds.push_back({"photo", cat("\x93NUMPY", version_and_length, header, std::string(24, 'x'))});
  for (const char* frame :
       {R"("format": "rgba", "width": 21, "height": 17, "luma_bytes": 1492, "luma_row_stride": 88, "rotation": 0)",
        R"("format": "nv21", "width": 18, "height": 70, "luma_bytes": 1890, "rotation": 90, "mirrored": true)",
        R"("format": "i420", "width": 5, "height": 3, "luma_bytes": 27, "luma_pixel_stride": 1, "rotation": 180)",
        R"("format": "yuv420", "width": 33, "height": 19, "luma_bytes": 627, "chroma_bytes": 339,
           "chroma_row_stride": 34, "chroma_pixel_stride": 2, "rotation": 270)"}) {
    const auto add = [&](std::string_view target, const std::string& rest) {
      seeds.push_back({target, encode(must(parse_json(cat("{", frame, ", ", rest, "}"))))});
    };
    for (const char* mode : {"center", "squash", "border", "whole"}) {
      add("frame",
          cat(R"("metadata": {"photo": {"mean": [0.5, 0.4, 0.3], "std": 0.2, "crop": 0.9, "crop_mode": ")", mode,
              R"(", "interpolation": "lanczos"}}, "port": {"type": {"dtype": "float16", "shape": [1, 3, 16, 20]},
                          "extents": [{"axis": 2, "symbol": "s", "scale": 4, "least": 8, "most": 64},
                                      {"axis": 3, "symbol": "s", "scale": 4, "offset": 4, "least": 12, "most": 68}]})"));
    }
    for (const char* steps :
         {R"("scaling": "longest_edge", "grid": "cover")", R"("scaling": "none", "grid": "nearest_ratio")",
          R"("scaling": "shortest_edge", "grid": "centre_crop", "square_fill": [1, 2, 3])",
          R"("scaling": "stretch", "grid": "stretch", "width": 9, "height": 7)"}) {
      add("tiling",
          cat(R"("tiling": {"edge": 16, "tile_width": 8, "tile_height": 8, "filter": "bicubic", )", steps,
              R"(, "rounding": "torchvision", "layouts": [{"rows": 1, "columns": 1}, {"rows": 1, "columns": 2},
                           {"rows": 2, "columns": 1}, {"rows": 2, "columns": 2}]})"));
    }
  }
}

}  // namespace dragonet::test
