#include "media/image/image.h"

#include <cmath>
#include <cstring>

#include "format/checksum.h"

namespace dragonet::image {
namespace {

// Replaces each sample by its entry in `table`. Returns the end of what it wrote.
template <class Element>
std::byte* look_up(const uint8_t* samples, int64_t count, const std::byte* table, std::byte* to) {
  for (int64_t i = 0; i < count; ++i, to += sizeof(Element))
    std::memcpy(to, table + samples[i] * sizeof(Element), sizeof(Element));
  return to;
}

}  // namespace

Frame Image::frame() const {
  Frame frame{channels == 1 ? PixelFormat::kGrey : PixelFormat::kRgbPlanes, size};
  for (int c = 0; c < channels; ++c) frame.planes[c] = {plane(c), size.width * size.height};
  return frame;
}

Result<Image> upright_copy(const Frame& frame, const MemoryBudget& memory) {
  return resize(frame, {frame.upright_size()}, memory);
}

Result<uint64_t> content_hash(const Frame& frame, const MemoryBudget& memory) {
  DGN_TRY(frame.validate());
  const Size size = frame.upright_size();
  // Bands of about a million pixels keep the memory small.
  const int64_t rows = std::max<int64_t>((1 << 20) / size.width, 1);
  std::vector<uint64_t> parts = {static_cast<uint64_t>(size.width), static_cast<uint64_t>(size.height)};
  for (int64_t y = 0; y < size.height; y += rows) {
    DGN_LET(const Image band, resize(frame, {size, {0, y, {size.width, std::min(rows, size.height - y)}}}, memory));
    parts.push_back(checksum(band.pixels.bytes().span()));
  }
  return checksum(std::as_bytes(std::span(parts)));
}

Status Normalization::validate(int channels) const {
  for (const std::vector<double>* values : {&mean, &std}) {
    DGN_REQUIRE(values->size() == 1 || std::ssize(*values) >= channels,
                "the mean and the std must each have one value, or one for each of the ", channels, " channels");
  }
  for (int c = 0; c < channels; ++c) {
    DGN_REQUIRE(std::isfinite(mean_of(c)) && std::isnormal(std_of(c)),
                "the mean and the std must be finite, and the std not 0");
  }
  return {};
}

Status Normalization::write(const Image& image, const Window& window, const TensorView& to) const {
  DGN_TRY(validate(image.channels));
  const auto [width, height] = window.size;
  DGN_REQUIRE(is_float(to.type.dtype) && to.type.elements() == image.channels * width * height, "a picture of ",
              window.size, " with ", image.channels, " channels does not fit the tensor ", to.type);
  const int64_t bytes = size_of(to.type.dtype);
  const auto copy = bytes == 2 ? look_up<uint16_t> : bytes == 4 ? look_up<uint32_t> : look_up<uint64_t>;
  std::array<double, 256> storage{};
  const TensorView table{{to.type.dtype, {256}}, reinterpret_cast<std::byte*>(storage.data())};
  std::byte* next = to.data;
  for (int c = 0; c < image.channels; ++c) {
    for (int sample = 0; sample < 256; ++sample)
      table.set(sample, (static_cast<float>(sample) / 255 - mean_of(c)) / std_of(c));
    for (int64_t y = window.y; y < window.y + height; ++y)
      next = copy(image.plane(c) + y * image.size.width + window.x, width, table.data, next);
  }
  return {};
}

}  // namespace dragonet::image
