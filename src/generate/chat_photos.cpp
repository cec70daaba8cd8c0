#include "generate/chat_photos.h"

#include "format/checksum.h"
#include "generate/method_calls.h"

namespace dragonet::llm {
namespace {

// Each row gets a different key, so all keys of two photos match only if their full hashes do.
Token key_of(const PhotoName& photo, int64_t row) {
  const std::array<uint64_t, 2> both = {photo.id, static_cast<uint64_t>(row)};
  return -1 - static_cast<Token>(checksum(std::as_bytes(std::span(both))) % INT32_MAX);
}

}  // namespace

Status ChatPhotos::expect_vision(const PhotoFormat& format, const Decoder& decoder) {
  if (!format.takes_photos()) return {};
  DGN_LET(const int method, decoder.program().find_method("vision"));
  const schema::Method& vision = decoder.program().methods()[method];
  const TensorType rows{DType::kFloat32, {format.data().tile_tokens, decoder.embedding_type().elements()}};
  DGN_REQUIRE(!decoder.has_encoder() && vision.inputs.size() == 1 && vision.outputs.size() == 1 &&
                  vision.outputs[0].type == rows && decoder.embedding_type().dtype == rows.dtype,
              "its method 'vision' does not return embeddings of the type that the decoder takes");
  return {};
}

Result<std::shared_ptr<ChatPhotos::Photo>> ChatPhotos::blank_photo(const PhotoFormat& format, const Decoder& decoder,
                                                                   const PhotoName& name) {
  DGN_LET(const int64_t tiles, format.tiles_of(name));
  const Shape shape = {tiles, format.data().tile_tokens, decoder.embedding_type().elements()};
  DGN_LET(Tensor rows, allocate_for(decoder.program(), {DType::kFloat32, shape}));
  return std::make_shared<Photo>(Photo{std::move(rows)});
}

Result<ChatPhotos> ChatPhotos::next(const PhotoFormat& format, Decoder& decoder, const Tree& messages,
                                    const NamedFrames& frames, Tokens& prompt) const {
  ChatPhotos result;
  result.decoder_ = &decoder;
  DGN_LET(const std::vector<PhotoName> names, format.photos_in(messages));
  auto place = prompt.begin();
  for (const PhotoName& name : names) {
    std::shared_ptr<Photo>& photo = result.photos_[name];
    if (!photo && photos_.contains(name)) photo = photos_.at(name);
    if (!photo) {
      DGN_REQUIRE(frames.contains(name),
                  "a message has only the id of a photo, which this conversation does not hold; ",
                  "give the photo itself");
      DGN_LET(photo, blank_photo(format, decoder, name));
      DGN_LET(photo->write_tile, format.cut(*frames.at(name), decoder.program().memory()));
    }
    for (int64_t row = 0; row < photo->rows.type.shape.slice(0, 2).product(); ++row) {
      place = std::find(place, prompt.end(), format.data().token);
      DGN_REQUIRE(place != prompt.end(), "the prompt has too few tokens for its photos");
      *place = key_of(name, row);
      result.places_[place++ - prompt.begin()] = {photo.get(), row};
    }
  }
  DGN_REQUIRE(names.empty() || std::ranges::count(prompt, format.data().token) == 0,
              "the prompt has more tokens for photos than its photos fill");
  return result;
}

Result<ChatPhotos> ChatPhotos::restore(const PhotoFormat& format, Decoder& decoder, const Tree& messages,
                                       std::span<const std::byte> rows) {
  ChatPhotos result;
  result.decoder_ = &decoder;
  DGN_LET(const std::vector<PhotoName> names, format.photos_in(messages));
  for (const PhotoName& name : names) result.photos_[name] = nullptr;
  for (auto& [name, photo] : result.photos_) {
    DGN_LET(photo, blank_photo(format, decoder, name));
    const auto bytes = static_cast<size_t>(photo->rows.type.bytes());
    DGN_REQUIRE(bytes <= rows.size(), "a photo's saved embeddings are truncated");
    std::ranges::copy(rows.first(bytes), photo->rows.view().data);
    rows = rows.subspan(bytes);
    photo->encoded_tiles = photo->rows.type.shape[0];
  }
  DGN_REQUIRE(rows.empty(), "it has more saved embeddings than its photos need");
  return result;
}

Status ChatPhotos::encode(Photo& photo, int64_t tiles, Interruption* interruption) {
  if (photo.encoded_tiles >= tiles) return {};
  const Program& program = decoder_->program();
  DGN_LET(const int vision, program.find_method("vision"));
  DGN_LET(const Tensor tile, allocate_for(program, program.methods()[vision].inputs[0].type));
  const TensorType& rows = program.methods()[vision].outputs[0].type;
  for (; photo.encoded_tiles < tiles; ++photo.encoded_tiles) {
    DGN_TRY(photo.write_tile(photo.encoded_tiles, tile.view()));
    DGN_TRY(run_into(decoder_->session(), vision, std::array{Input{tile.view()}},
                     {rows, photo.rows.view().data + photo.encoded_tiles * rows.bytes()}, interruption));
  }
  if (photo.encoded_tiles < photo.rows.type.shape[0]) return {};
  photo.write_tile = nullptr;
  ++encoded_photos_;
  return {};
}

Result<const std::byte*> ChatPhotos::row_at(int64_t position, Interruption* interruption) {
  const auto found = places_.find(position);
  DGN_REQUIRE(found != places_.end(), "there is no photo at token ", position);
  const auto [photo, row] = found->second;
  const Shape& shape = photo->rows.type.shape;
  DGN_TRY(encode(*photo, row / shape[1] + 1, interruption));
  return photo->rows.view().data + row * shape[2] * size_of(DType::kFloat32);
}

Result<std::vector<std::span<const std::byte>>> ChatPhotos::saved_rows() {
  std::vector<std::span<const std::byte>> rows;
  for (const auto& [name, photo] : photos_) {
    DGN_TRY(encode(*photo, photo->rows.type.shape[0], nullptr));
    rows.emplace_back(photo->rows.view().data, photo->rows.type.bytes());
  }
  return rows;
}

}  // namespace dragonet::llm
