#pragma once

#include "generate/decoder.h"
#include "generate/photo_format.h"

namespace dragonet::llm {

// The photos of one chat. Each is encoded a tile at a time, when its rows are first needed, and then keeps those rows.
// So no photo is encoded twice, even where the cache must be computed again.
class Album final : public GivenRows {
 public:
  // Checks that a model's methods suit its photos.
  static Status expect_vision(const PhotoFormat& format, const Decoder& decoder);

  // Returns the album of `messages`, whose photos are among `frames` or in this one. In `prompt`, the tokens of photos
  // become negative numbers that stand for their rows, so that no cache passes for that of another photo.
  Result<Album> next(const PhotoFormat& format, Decoder& decoder, const Tree& messages, const NamedFrames& frames,
                     Tokens& prompt) const;
  // Returns the album of saved messages, from what `saved_rows` gave. Both are untrusted.
  static Result<Album> restore(const PhotoFormat& format, Decoder& decoder, const Tree& messages,
                               std::span<const std::byte> rows);

  bool empty() const { return photos_.empty(); }
  // How many photos the vision encoder has run on through this album.
  int64_t encoded_photos() const { return encoded_photos_; }
  Result<const std::byte*> row_at(int64_t position, Interruption* interruption) override;
  // Encodes what is left to encode, and returns each photo's rows.
  Result<std::vector<std::span<const std::byte>>> saved_rows();

 private:
  struct Photo {
    Tensor rows;  // [tiles, tile tokens, width]
    int64_t encoded_tiles = 0;
    WriteTile write_tile;  // It goes, with the pixels, once all are encoded.
  };
  struct Place {
    Photo* photo;
    int64_t row;
  };

  static Result<std::shared_ptr<Photo>> blank_photo(const PhotoFormat& format, const Decoder& decoder,
                                                    const PhotoName& name);
  Status encode(Photo& photo, int64_t tiles, Interruption* interruption);

  Decoder* decoder_ = nullptr;
  std::map<PhotoName, std::shared_ptr<Photo>> photos_;
  std::map<int64_t, Place> places_;  // By position in the prompt.
  int64_t encoded_photos_ = 0;
};

}  // namespace dragonet::llm
