#include "generate/photo_format.h"

#include <charconv>

#include "base/record.h"

namespace dragonet::llm {
namespace {

constexpr int kHexadecimal = 16;

std::span<const Tree> parts_of(const Tree& message) {
  const auto* parts = message.find_as<Tree::List>("content");
  return parts != nullptr ? std::span<const Tree>(*parts) : std::span<const Tree>();
}

Tree part_for(const PhotoName& photo) {
  std::array<char, kHexadecimal> id{};
  char* end = std::to_chars(id.data(), id.data() + id.size(), photo.id, kHexadecimal).ptr;
  return Tree::Map{
      {"type", "image"}, {"id", std::string(id.data(), end)}, {"width", photo.width}, {"height", photo.height}};
}

Result<PhotoName> name_in(const Tree& part) {
  const auto* id = part.find_as<std::string>("id");
  const auto* width = part.find_as<int64_t>("width");
  const auto* height = part.find_as<int64_t>("height");
  uint64_t hash = 0;
  DGN_REQUIRE(
      id != nullptr && width != nullptr && height != nullptr &&
          std::from_chars(id->data(), id->data() + id->size(), hash, kHexadecimal).ptr == id->data() + id->size(),
      "a message has an image part, but no photo was passed for it; pass the photo with the messages");
  return PhotoName{hash, *width, *height};
}

}  // namespace

bool is_photo(const Tree& part) {
  const auto* type = part.find_as<std::string>("type");
  return type != nullptr && (*type == "image" || *type == "image_url");
}

#if defined(DRAGONET_IMAGE)

Status PhotoFormat::read_tiling() {
  DGN_LET(image::Tiling tiling, parse<image::Tiling>(data_.tiling));
  DGN_TRY(tiling.validate());
  DGN_LET(placeholder_, from_utf8(tiling.placeholder));
  DGN_REQUIRE(!placeholder_.empty() && data_.tile_tokens > 0 && data_.tile_tokens <= kMaxContext,
              "its photos have no placeholder, or no tokens");
  tiling_ = std::make_shared<const image::Tiling>(std::move(tiling));
  return {};
}

Result<PhotoFormat::Layout> PhotoFormat::layout_of(const PhotoName& photo) const {
  DGN_LET(const image::TileLayout* const layout, image::layout_of(*tiling_, {photo.width, photo.height}));
  return Layout{layout->tiles(), layout->text};
}

Result<uint64_t> PhotoFormat::hash_of(const image::Frame& frame, const MemoryBudget& memory) {
  return image::content_hash(frame, memory);
}

Result<WriteTile> PhotoFormat::cut(const image::Frame& frame, const MemoryBudget& memory) const {
  DGN_LET(const image::Tiles tiles, image::Tiles::cut(*tiling_, frame, memory));
  return WriteTile([tiles](int64_t index, const TensorView& to) { return tiles.write(index, to); });
}

#else

Status PhotoFormat::read_tiling() {
  data_.refusal = "this build of Dragonet has no image code; turn on DRAGONET_IMAGE";
  return {};
}

// Without a tiling, nothing calls these.
Result<PhotoFormat::Layout> PhotoFormat::layout_of(const PhotoName& /*photo*/) const { return expect_photos().error(); }
Result<uint64_t> PhotoFormat::hash_of(const image::Frame& /*frame*/, const MemoryBudget& /*memory*/) {
  return uint64_t{0};
}
Result<WriteTile> PhotoFormat::cut(const image::Frame& /*frame*/, const MemoryBudget& /*memory*/) const {
  return expect_photos().error();
}

#endif

Result<PhotoFormat> PhotoFormat::create(PhotoData data) {
  PhotoFormat format;
  format.data_ = std::move(data);
  if (format.data_.tiling.as<std::monostate>() == nullptr) DGN_TRY(format.read_tiling());
  format.data_.tiling = {};
  return format;
}

Status PhotoFormat::expect_photos() const {
  DGN_REQUIRE(takes_photos(), "this model takes no photos",
              data_.refusal.empty() ? "; compile a vision-language model's checkpoint, with its processor" : ": ",
              data_.refusal);
  return {};
}

Result<NamedFrames> PhotoFormat::name_photos(Chat& chat, Frames frames, const MemoryBudget& memory) const {
  NamedFrames named;
  if (frames.empty()) return named;
  DGN_TRY(expect_photos());
  DGN_TRY(validate(chat));
  std::vector<Tree> stored(frames.size());
  int64_t next = 0;
  const auto stored_form = [&](const Tree& part) -> Result<Tree> {
    if (!is_photo(part) || name_in(part).ok()) return part;
    const auto* given = part.find_as<int64_t>("image");
    DGN_REQUIRE(given != nullptr || part.find("image") == nullptr, R"(a part's "image" must be the number of a photo)");
    const int64_t place = given != nullptr ? *given : next;
    DGN_REQUIRE(place >= 0 && place < std::ssize(frames), "a message has photo ", place, ", counted from 0, but ",
                frames.size(), " were given");
    next = place + 1;
    if (stored[place].as<Tree::Map>() != nullptr) return stored[place];
    DGN_LET(const uint64_t id, hash_of(frames[place], memory));
    const PhotoName name{id, frames[place].upright_size().width, frames[place].upright_size().height};
    named[name] = &frames[place];
    return stored[place] = part_for(name);
  };
  Tree::List messages = *chat.messages.as<Tree::List>();
  for (Tree& message : messages) {
    if (std::ranges::none_of(parts_of(message), is_photo)) continue;
    Tree::List parts;
    for (const Tree& part : parts_of(message)) {
      DGN_LET(parts.emplace_back(), stored_form(part));
    }
    Tree::Map fields = *message.as<Tree::Map>();
    std::ranges::find(fields, "content", &Tree::Entry::key)->value = std::move(parts);
    message = std::move(fields);
  }
  DGN_REQUIRE(std::ranges::all_of(stored, [](const Tree& part) { return part.as<Tree::Map>() != nullptr; }),
              R"(a photo is in no message; put {"type": "image"} among a message's parts for each)");
  chat.messages = std::move(messages);
  return named;
}

Result<std::vector<PhotoName>> PhotoFormat::photos_in(const Tree& messages) const {
  std::vector<PhotoName> photos;
  if (messages.as<Tree::List>() == nullptr) return photos;
  for (const Tree& message : *messages.as<Tree::List>()) {
    for (const Tree& part : parts_of(message)) {
      if (!is_photo(part)) continue;
      DGN_TRY(expect_photos());
      DGN_LET(photos.emplace_back(), name_in(part));
    }
  }
  return photos;
}

Result<int64_t> PhotoFormat::tiles_of(const PhotoName& photo) const {
  DGN_LET(const Layout layout, layout_of(photo));
  return layout.tiles;
}

Result<Prompt> PhotoFormat::expand(const Prompt& prompt, std::span<const PhotoName> photos) const {
  Prompt expanded;
  size_t found = 0;
  for (size_t at = 0; at < prompt.text.size();) {
    const auto quoted = prompt.is_quoted.begin() + static_cast<int64_t>(at);
    // A placeholder that a user has typed stays text.
    const bool is_placeholder = std::u32string_view(prompt.text).substr(at).starts_with(placeholder_) &&
                                std::none_of(quoted, quoted + std::ssize(placeholder_), std::identity());
    if (!is_placeholder) {
      expanded.add({&prompt.text[at++], 1}, *quoted);
      continue;
    }
    at += placeholder_.size();
    if (found++ >= photos.size()) continue;
    DGN_LET(const Layout layout, layout_of(photos[found - 1]));
    DGN_LET(const std::u32string text, from_utf8(layout.text));
    DGN_TRY(expect_at_most(kMaxTextBytes, std::ssize(expanded.text) + std::ssize(text), "characters in the chat"));
    expanded.add(text, false);
  }
  DGN_REQUIRE(found == photos.size(), "the chat template writes ", found, " photos where the chat has ", photos.size(),
              "; put each photo in a user message");
  return expanded;
}

}  // namespace dragonet::llm
