// How a vision-language model takes a photo: as tiles of one size, and as text in its prompt.
#pragma once

#include "media/image/image.h"

namespace dragonet::image {

// The first resize, which uses either `width` and `height`, or `edge`.
enum class Scaling {
  kNone,
  kStretch,
  kShortestEdge,
  kLongestEdge,  // The other side is rounded up to an even number.
};

// How the scaled photo becomes tiles.
enum class Grid {
  kStretch,       // It is stretched to one tile.
  kCentreCrop,    // One tile is cut from its middle.
  kCover,         // It is enlarged to a whole number of tiles. The overview is made from the enlarged photo.
  kNearestRatio,  // It is stretched to the layout of the nearest aspect ratio. The overview is made from the photo.
};

std::span<const std::string_view> names_of(Scaling tag);
std::span<const std::string_view> names_of(Grid tag);

// The tiles go row by row. If there are several, an overview of the whole photo follows them.
struct TileLayout {
  int64_t rows = 1, columns = 1;
  std::string text;  // What replaces the placeholder in the prompt.

  int64_t tiles() const { return rows * columns > 1 ? rows * columns + 1 : 1; }
  void fields(auto& field) {
    field("rows", rows);
    field("columns", columns);
    field("text", text);
  }
};

// The fields are in the order in which their steps are applied.
struct Tiling {
  std::vector<uint8_t> square_fill;  // If it has R, G and B, the photo is first padded to a square of that colour.
  Scaling scaling = Scaling::kNone;
  int64_t width = 1, height = 1, edge = 1;
  Grid grid = Grid::kStretch;
  int64_t tile_width = 0, tile_height = 0;
  Resampling resampling;
  Normalization normalization;
  std::string placeholder;  // What the chat template writes for a photo.
  std::vector<TileLayout> layouts;

  // The functions below require a tiling that has passed this check.
  Status validate() const;
  void fields(auto& field) {
    field("square_fill", square_fill);
    field("scaling", scaling);
    field("width", width);
    field("height", height);
    field("edge", edge);
    field("grid", grid);
    field("tile_width", tile_width);
    field("tile_height", tile_height);
    resampling.fields(field);
    normalization.fields(field);
    field("placeholder", placeholder);
    field("layouts", layouts);
  }
};

// Returns the layout that a photo of this upright size gets.
Result<const TileLayout*> layout_of(const Tiling& tiling, Size upright);

// A photo's tiles, kept in 8 bits until the encoder needs each.
class Tiles {
 public:
  static Result<Tiles> cut(const Tiling& tiling, const Frame& frame, const MemoryBudget& memory);

  int64_t count() const { return count_; }
  // `to` has the elements of [3, tile_height, tile_width], in any float dtype.
  Status write(int64_t index, const TensorView& to) const;

 private:
  Image grid_, overview_;
  Size tile_;
  int64_t count_ = 0;
  Normalization normalization_;
};

}  // namespace dragonet::image
