// Converts a frame to an image model's input, as the program's metadata["photo"] describes.
#pragma once

#include "format/schema.h"
#include "media/image/image.h"

namespace dragonet::image {

// The first three modes are timm's: the photo fills the input, is stretched to it, or fits inside it. With kWhole, an
// input of dynamic size takes the photo's size, as far as its bounds allow.
enum class CropMode { kCenter, kSquash, kBorder, kWhole };

std::span<const std::string_view> names_of(CropMode tag);

// Settings that the metadata leaves out default to ImageNet's, which most image models use.
struct Preparation {
  Normalization normalization{{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};
  double crop = 0.875;
  CropMode crop_mode = CropMode::kCenter;
  Filter interpolation = Filter::kBilinear;
  bool is_assumed = true;  // The metadata has left out the mean, the std or the crop.

  static Result<Preparation> from_metadata(const Tree& metadata);
};

inline constexpr std::string_view kAssumedPreparation =
    "the model does not say how it wants photos, so they get ImageNet's mean, std or crop; if it was trained "
    "with other values, compile it with metadata={'photo': {...}}";

// How one frame becomes one input.
class FramePlan {
 public:
  // Reads only the frame's size and orientation.
  static Result<FramePlan> of(const Preparation& preparation, const schema::Port& port, const Frame& frame);

  const TensorType& type() const { return type_; }
  // The rectangle that the upright frame covers, in the input's pixels. A crop makes it larger than the input.
  Window placement() const { return {-resize_.window.x, -resize_.window.y, resize_.size}; }
  // `to` has room for `type()`.
  Status write(std::byte* to, const MemoryBudget& memory) const;
  // Maps boxes of x1, y1, x2, y2 from the input's pixels to the upright frame's, or with `as_stored` to the frame's
  // before rotation and mirroring. The boxes are clipped to the frame.
  Status map_boxes(std::span<float> boxes, bool as_stored) const;

 private:
  Frame frame_;
  TensorType type_;
  Resize resize_;
  Normalization normalization_;
};

}  // namespace dragonet::image
