#pragma once

#include "generate/decoder.h"
#include "generate/photo_format.h"

namespace dragonet::llm {

// The photos of one chat, and their embeddings ("rows"). A photo is encoded a tile at a time, when its rows are first
// needed. The rows are kept, so no photo is encoded twice, even if the KV cache must be recomputed.
class ChatPhotos final : public GivenRows {
 public:
  // Checks that the model's `vision` method matches its photo format.
  static Status expect_vision(const PhotoFormat& format, const Decoder& decoder);

  // Returns the photos of `messages`, each of which is in `frames` or already held here. In `prompt`, each photo token
  // becomes a negative number that identifies its row, so that the KV cache of one photo is never reused for another.
  Result<ChatPhotos> next(const PhotoFormat& format, Decoder& decoder, const Tree& messages, const NamedFrames& frames,
                          Tokens& prompt) const;
  // Restores the photos of saved messages from the result of `saved_rows`. Both arguments are untrusted.
  static Result<ChatPhotos> restore(const PhotoFormat& format, Decoder& decoder, const Tree& messages,
                                    std::span<const std::byte> rows);

  bool empty() const { return photos_.empty(); }
  // Returns how many photos this object has run the vision encoder on.
  int64_t encoded_photos() const { return encoded_photos_; }
  Result<const std::byte*> row_at(int64_t position, Interruption* interruption) override;
  // Encodes what is left to encode, and returns each photo's rows.
  Result<std::vector<std::span<const std::byte>>> saved_rows();

 private:
  struct Photo {
    Tensor rows;  // [tiles, tile tokens, width]
    int64_t encoded_tiles = 0;
    WriteTile write_tile;  // Released, with the pixels that it holds, once all tiles are encoded.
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
