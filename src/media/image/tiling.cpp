// The sizes here are computed in doubles and then truncated, as in `transformers`, since one pixel can change the grid.
#include "media/image/tiling.h"

#include <algorithm>
#include <cmath>

#include "media/image/limits.h"

namespace dragonet::image {
namespace {

double aspect_of(Size size) { return static_cast<double>(size.width) / static_cast<double>(size.height); }

// Returns the size with the photo's aspect ratio whose longer side is `longest`. The other side may come out as 0.
Size with_longest_side(Size photo, int64_t longest) {
  const auto side = static_cast<double>(longest);
  return photo.width >= photo.height ? Size{longest, static_cast<int64_t>(side / aspect_of(photo))}
                                     : Size{static_cast<int64_t>(side * aspect_of(photo)), longest};
}

Size padded_size(const Tiling& tiling, Size photo) {
  const int64_t side = std::max(photo.width, photo.height);
  return tiling.square_fill.empty() ? photo : Size{side, side};
}

Size scaled_size(const Tiling& tiling, Size photo) {
  if (tiling.scaling == Scaling::kNone) return photo;
  if (tiling.scaling == Scaling::kStretch) return {tiling.width, tiling.height};
  if (tiling.scaling == Scaling::kShortestEdge) {
    const int64_t shortest = std::min(photo.width, photo.height);
    return {tiling.edge * photo.width / shortest, tiling.edge * photo.height / shortest};
  }
  Size size = with_longest_side(photo, tiling.edge);
  int64_t& other = photo.width >= photo.height ? size.height : size.width;
  other = std::max<int64_t>(other + other % 2, 1);
  return size;
}

Size covering_grid(const Tiling& tiling, Size scaled) {
  const int64_t tile = tiling.tile_width;
  const Size grown = with_longest_side(scaled, round_up(std::max(scaled.width, scaled.height), tile));
  const auto tiles_over = [&](int64_t side) { return std::max<int64_t>((side + tile - 1) / tile, 1); };
  return {tiles_over(grown.width), tiles_over(grown.height)};
}

// Among layouts with the same ratio, a later layout wins if the photo would fill more than half of it.
const TileLayout* nearest_ratio(const Tiling& tiling, Size photo) {
  const TileLayout* best = &tiling.layouts.front();
  const auto distance = [&](const TileLayout& own) {
    return std::abs(aspect_of(photo) - aspect_of({own.columns, own.rows}));
  };
  for (const TileLayout& layout : tiling.layouts) {
    const int64_t area = layout.rows * layout.columns * tiling.tile_width * tiling.tile_height;
    const bool is_filled = 2 * photo.width * photo.height > area;
    if (distance(layout) < distance(*best) || (distance(layout) == distance(*best) && is_filled)) best = &layout;
  }
  return best;
}

// Returns the start of a centred crop. It is negative if the side is shorter than the crop.
int64_t crop_start(int64_t side, int64_t crop) { return (side - crop) / 2; }

}  // namespace

std::span<const std::string_view> names_of(Scaling /*tag*/) {
  static constexpr std::string_view kNames[] = {"none", "stretch", "shortest_edge", "longest_edge"};
  return kNames;
}

std::span<const std::string_view> names_of(Grid /*tag*/) {
  static constexpr std::string_view kNames[] = {"stretch", "centre_crop", "cover", "nearest_ratio"};
  return kNames;
}

Status Tiling::validate() const {
  DGN_REQUIRE(square_fill.empty() || square_fill.size() == 3, "the colour that pads a photo must have 3 channels");
  DGN_TRY(check_size({tile_width, tile_height}, "a tile"));
  DGN_TRY(check_size({width, height}, "a scaled photo"));
  DGN_TRY(check_size({edge, edge}, "a scaled photo"));
  DGN_REQUIRE(grid != Grid::kCover || tile_width == tile_height, "tiles that cover a photo must be square");
  DGN_REQUIRE(!layouts.empty(), "the tiling has no layout");
  DGN_TRY(expect_at_most(kMaxTileLayouts, std::ssize(layouts), "layouts of tiles"));
  for (const TileLayout& layout : layouts) {
    DGN_TRY(check_size({layout.columns, layout.rows}, "a grid of tiles"));
    DGN_TRY(expect_at_most(kMaxTiles, layout.rows * layout.columns, "tiles for one photo"));
  }
  return normalization.validate(3);
}

Result<const TileLayout*> layout_of(const Tiling& tiling, Size upright) {
  DGN_TRY(check_size(upright, "the photo"));
  Size grid{1, 1};
  if (tiling.grid == Grid::kCover || tiling.grid == Grid::kNearestRatio) {
    const Size scaled = scaled_size(tiling, padded_size(tiling, upright));
    DGN_TRY(check_size(scaled, "the scaled photo"));
    if (tiling.grid == Grid::kNearestRatio) return nearest_ratio(tiling, scaled);
    grid = covering_grid(tiling, scaled);
  }
  for (const TileLayout& layout : tiling.layouts) {
    if (Size{layout.columns, layout.rows} == grid) return &layout;
  }
  return invalid("a photo of ", upright, " would take ", grid,
                 " tiles, a layout that the model lacks; make the photo smaller");
}

Result<Tiles> Tiles::cut(const Tiling& tiling, const Frame& frame, const MemoryBudget& memory) {
  DGN_TRY(frame.validate());
  DGN_LET(const TileLayout* const layout, layout_of(tiling, frame.upright_size()));
  Tiles tiles;
  tiles.tile_ = {tiling.tile_width, tiling.tile_height};
  tiles.count_ = layout->tiles();
  tiles.normalization_ = tiling.normalization;

  Image latest;  // Owns the pixels of `source` after the first step.
  Frame source = frame;
  const auto step = [&](Resize how) -> Status {
    how.resampling = tiling.resampling;
    DGN_LET(latest, resize(source, how, memory));
    source = latest.frame();
    return {};
  };
  const Size photo = frame.upright_size(), padded = padded_size(tiling, photo), scaled = scaled_size(tiling, padded);
  const auto middle = [](Size of, Size part) {
    return Window{crop_start(of.width, part.width), crop_start(of.height, part.height), part};
  };
  if (padded != photo) {
    const auto& fill = tiling.square_fill;
    DGN_TRY(step({.size = photo, .window = middle(photo, padded), .fill = {fill[0], fill[1], fill[2]}}));
  }
  if (tiling.grid == Grid::kCentreCrop) {
    DGN_TRY(step({scaled, middle(scaled, tiles.tile_)}));
    tiles.grid_ = std::move(latest);
    return tiles;
  }
  if (scaled != padded) DGN_TRY(step({scaled}));
  const Size whole{layout->columns * tiling.tile_width, layout->rows * tiling.tile_height};
  DGN_LET(tiles.grid_, resize(source, {.size = whole, .resampling = tiling.resampling}, memory));
  if (tiles.count_ == 1) return tiles;
  if (tiling.grid == Grid::kCover) source = tiles.grid_.frame();
  DGN_TRY(step({tiles.tile_}));
  tiles.overview_ = std::move(latest);
  return tiles;
}

Status Tiles::write(int64_t index, const TensorView& to) const {
  DGN_REQUIRE(index >= 0 && index < count_, "the photo has no tile ", index);
  if (count_ > 1 && index == count_ - 1) return normalization_.write(overview_, {0, 0, tile_}, to);
  const int64_t columns = grid_.size.width / tile_.width;
  return normalization_.write(grid_, {index % columns * tile_.width, index / columns * tile_.height, tile_}, to);
}

}  // namespace dragonet::image
