// Photos in a chat's messages. A caller writes a photo as the part {"type": "image", "image": N}, where N is an index
// into the frames that it passes, and defaults to the next frame. The runtime converts the part to its stored form,
// {"type": "image", "id": ..., "width": ..., "height": ...}, where the id is a hash of the pixels.
#pragma once

#include <functional>
#include <map>

#include "generate/schema.h"
#include "media/image/tiling.h"
#include "text/chat/chat.h"

namespace dragonet::llm {

using Frames = std::span<const image::Frame>;

// Returns whether a part of a message is a photo.
bool is_photo(const Tree& part);

// Identifies a photo by the hash of its pixels and its upright size.
struct PhotoName {
  uint64_t id = 0;
  int64_t width = 0, height = 0;

  auto operator<=>(const PhotoName&) const = default;
};
using NamedFrames = std::map<PhotoName, const image::Frame*>;

// Writes one of a photo's tiles, as the vision encoder takes it.
using WriteTile = std::function<Status(int64_t index, const TensorView& to)>;

// Describes how a model takes photos in its prompt. It is immutable. If the model takes none, any photo is an error.
class PhotoFormat {
 public:
  // `data` is untrusted.
  static Result<PhotoFormat> create(PhotoData data);

  bool takes_photos() const { return tiling_ != nullptr; }
  const PhotoData& data() const { return data_; }
  // Converts each part that refers to one of `frames` to its stored form, and returns those frames by name.
  Result<NamedFrames> name_photos(Chat& chat, Frames frames, const MemoryBudget& memory) const;
  // Returns the photos of messages whose parts are in the stored form, in order.
  Result<std::vector<PhotoName>> photos_in(const Tree& messages) const;
  // Replaces each placeholder that the chat template has written with the text for its photo.
  Result<Prompt> expand(const Prompt& prompt, std::span<const PhotoName> photos) const;
  Result<int64_t> tiles_of(const PhotoName& photo) const;
  // Cuts a frame into tiles. The result owns a copy of the pixels.
  Result<WriteTile> cut(const image::Frame& frame, const MemoryBudget& memory) const;

 private:
  struct Layout {
    int64_t tiles;
    std::string_view text;
  };

  Status expect_photos() const;
  // Only these functions and `cut` use the image code, which a build may leave out.
  Status read_tiling();
  Result<Layout> layout_of(const PhotoName& photo) const;
  static Result<uint64_t> hash_of(const image::Frame& frame, const MemoryBudget& memory);

  PhotoData data_;
  std::shared_ptr<const image::Tiling> tiling_;
  std::u32string placeholder_;
};

}  // namespace dragonet::llm
