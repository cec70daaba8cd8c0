#include "media/image/preparation.h"

#include <algorithm>
#include <cmath>

#include "base/record.h"

namespace dragonet::image {
namespace {

// Takes a number, or numbers in lists of any shape, such as a mean of [3, 1, 1].
Status add_numbers(const Tree& tree, std::vector<double>& numbers) {
  const auto* list = tree.as<Tree::List>();
  if (list == nullptr) return from_tree(tree, numbers.emplace_back());
  for (const Tree& item : *list) DGN_TRY(add_numbers(item, numbers));
  return {};
}

// Unknown keys are ignored, since they may be the user's own.
Status read_setting(const std::string& key, const Tree& value, Preparation& own) {
  if (key == "mean" || key == "std") {
    std::vector<double>& numbers = key == "mean" ? own.normalization.mean : own.normalization.std;
    numbers.clear();
    return add_numbers(value, numbers);
  }
  if (key == "crop") {
    DGN_TRY(from_tree(value, own.crop));
    DGN_REQUIRE(own.crop > 0 && std::isfinite(own.crop), "expected a fraction of the photo, such as 0.875");
  }
  if (key == "crop_mode") return from_tree(value, own.crop_mode);
  if (key != "interpolation") return {};
  DGN_LET(std::string name, parse<std::string>(value));
  for (char& letter : name) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return from_tree(name, own.interpolation);
}

constexpr std::string_view kBadMetadata =
    "the program's metadata['photo'] is not like {'mean': [0.485, 0.456, 0.406], 'std': [0.229, 0.224, 0.225], "
    "'crop': 0.875, 'crop_mode': 'center', 'interpolation': 'bilinear'}";

// Returns the allowed size of an axis that is nearest to `wanted`.
int64_t nearest_allowed(const schema::Extent& extent, double wanted) {
  const auto least = static_cast<double>(std::max<int64_t>(extent.least, 1)), most = static_cast<double>(extent.most);
  const auto step = static_cast<double>(std::max<int64_t>(extent.scale, 1)),
             offset = static_cast<double>(extent.offset);
  const double steps = std::min(std::max(std::round((wanted - offset) / step), std::ceil((least - offset) / step)),
                                std::floor((most - offset) / step));
  return static_cast<int64_t>(std::clamp<double>(steps * step + offset, 0, kMaxElements));
}

// Returns the photo's size, scaled just enough to bring it within the bounds of the dynamic axes.
Size own_size_within(const schema::Port& port, Size photo) {
  const int rank = port.type.rank();
  const auto bounds = [&](int axis) {
    const int64_t size = port.type.shape[axis];
    return port.extent(axis) != nullptr ? *port.extent(axis) : schema::Extent{.least = size, .most = size};
  };
  const schema::Extent x = bounds(rank - 1), y = bounds(rank - 2);
  const auto width = static_cast<double>(photo.width), height = static_cast<double>(photo.height);
  const double scale =
      std::min({std::max({1.0, static_cast<double>(x.least) / width, static_cast<double>(y.least) / height}),
                static_cast<double>(x.most) / width, static_cast<double>(y.most) / height});
  Size size{nearest_allowed(x, width * scale), nearest_allowed(y, height * scale)};
  if (!x.symbol.empty() && x.symbol == y.symbol) {
    const double symbol = (static_cast<double>(size.width) - static_cast<double>(x.offset)) /
                          static_cast<double>(std::max<int64_t>(x.scale, 1));
    size.height = nearest_allowed(y, symbol * static_cast<double>(y.scale) + static_cast<double>(y.offset));
  }
  return size;
}

Size resized_for(const Preparation& preparation, Size photo, Size input) {
  if (preparation.crop_mode == CropMode::kWhole) return input;
  const double width = std::floor(static_cast<double>(input.width) / preparation.crop);
  const double height = std::floor(static_cast<double>(input.height) / preparation.crop);
  // The clamp only keeps the cast defined. A size this large is refused later.
  const auto to_side = [](double side) { return static_cast<int64_t>(std::clamp<double>(side, 1, kMaxElements)); };
  if (preparation.crop_mode == CropMode::kSquash) return {to_side(width), to_side(height)};
  const bool has_border = preparation.crop_mode == CropMode::kBorder;
  const auto own_width = static_cast<double>(photo.width), own_height = static_cast<double>(photo.height);
  const double across = width / own_width, down = height / own_height;
  const double scale = has_border ? std::min(across, down) : std::max(across, down), rounding = has_border ? 0.5 : 1e-6;
  return {to_side(own_width * scale + rounding), to_side(own_height * scale + rounding)};
}

// This follows torchvision's CenterCrop, which rounds half to even, and puts the smaller half of any padding first.
int64_t centred_start(int64_t side, int64_t input) {
  return side < input ? (side - input) / 2 : std::llrint(static_cast<double>(side - input) / 2);
}

// [1, height, width] is more often a sequence than a grey photo, so it counts only if the metadata describes photos.
bool takes_photos(const TensorType& type, const Preparation& preparation) {
  const int rank = type.rank();
  if (!is_float(type.dtype) || !(rank == 3 || (rank == 4 && type.shape[0] == 1))) return false;
  const int64_t channels = type.shape[rank - 3];
  return channels == 3 || (channels == 1 && (rank == 4 || !preparation.is_assumed));
}

}  // namespace

std::span<const std::string_view> names_of(CropMode /*tag*/) {
  static constexpr std::string_view kNames[] = {"center", "squash", "border", "whole"};
  return kNames;
}

Result<Preparation> Preparation::from_metadata(const Tree& metadata) {
  Preparation own;
  const Tree* photo = metadata.find("photo");
  if (photo == nullptr) return own;
  DGN_REQUIRE(photo->as<Tree::Map>() != nullptr, kBadMetadata);
  for (const auto& [key, value] : *photo->as<Tree::Map>()) {
    if (const Status status = read_setting(key, value, own); !status.ok())
      return status.error().within(key).within(kBadMetadata);
  }
  own.is_assumed = photo->find("mean") == nullptr || photo->find("std") == nullptr ||
                   (photo->find("crop") == nullptr && own.crop_mode != CropMode::kWhole);
  return own;
}

Result<FramePlan> FramePlan::of(const Preparation& preparation, const schema::Port& port, const Frame& frame) {
  DGN_TRY(frame.validate_geometry());
  FramePlan plan;
  plan.frame_ = frame;
  plan.type_ = port.type;
  plan.normalization_ = preparation.normalization;
  Shape& shape = plan.type_.shape;
  const int rank = shape.size();
  if (const schema::Extent* batch = port.extent(0); rank == 4 && batch != nullptr && batch->least <= 1) shape[0] = 1;
  DGN_REQUIRE(takes_photos(plan.type_, preparation),
              "a photo fits only floats of the shape [1, 3 or 1, height, width] or [3, height, width], not ",
              port.type);
  const auto channels = static_cast<int>(shape[rank - 3]);
  if (const Status status = plan.normalization_.validate(channels); !status.ok())
    return status.error().within(kBadMetadata);

  const Size photo = frame.upright_size();
  Size input{shape[rank - 1], shape[rank - 2]};
  if (preparation.crop_mode == CropMode::kWhole) input = own_size_within(port, photo);
  DGN_TRY(check_size(input, "the model's input"));
  shape[rank - 1] = input.width;
  shape[rank - 2] = input.height;
  const Size size = resized_for(preparation, photo, input);
  plan.resize_ = {.size = size,
                  .window = {centred_start(size.width, input.width), centred_start(size.height, input.height), input},
                  .resampling = {preparation.interpolation},
                  .channels = channels};
  for (int c = 0; c < channels; ++c)
    plan.resize_.fill[c] = static_cast<uint8_t>(std::lrint(255 * std::clamp(plan.normalization_.mean_of(c), 0.F, 1.F)));
  return plan;
}

Status FramePlan::write(std::byte* to, const MemoryBudget& memory) const {
  DGN_LET(const Image image, resize(frame_, resize_, memory));
  return normalization_.write(image, {0, 0, image.size}, {type_, to});
}

Status FramePlan::map_boxes(std::span<float> boxes, bool as_stored) const {
  DGN_REQUIRE(boxes.size() % 4 == 0, "each box has 4 numbers, x1, y1, x2 and y2, but there are ", boxes.size());
  const auto map_axis = [&](float& low, float& high, int64_t start, int64_t resized, int64_t own, bool is_reversed) {
    const auto side = static_cast<double>(own);
    for (float* place : {&low, &high}) {
      const double upright =
          std::clamp((*place + static_cast<double>(start)) * side / static_cast<double>(resized), 0.0, side);
      *place = static_cast<float>(as_stored && is_reversed ? side - upright : upright);
    }
    if (as_stored && is_reversed) std::swap(low, high);
  };
  const Size photo = frame_.upright_size();
  for (size_t at = 0; at < boxes.size(); at += 4) {
    float* box = &boxes[at];
    map_axis(box[0], box[2], resize_.window.x, resize_.size.width, photo.width, frame_.reverses_x());
    map_axis(box[1], box[3], resize_.window.y, resize_.size.height, photo.height, frame_.reverses_y());
    if (as_stored && frame_.is_sideways()) std::ranges::copy(std::array{box[1], box[0], box[3], box[2]}, box);
  }
  return {};
}

}  // namespace dragonet::image
