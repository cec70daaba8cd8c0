#include "generate/state_file.h"

#include <cstring>

#include "base/file.h"
#include "format/checksum.h"
#include "format/container.h"
#include "format/tree_codec.h"
#include "text/chat/chat.h"

namespace dragonet::llm {
namespace {

constexpr std::array<char, 8> kStateMagic = {'\x89', 'D', 'G', 'C', '\r', '\n', '\x1a', '\n'};
constexpr uint32_t kStateVersion = 1;

struct StateHeader {
  std::array<char, 8> magic = kStateMagic;
  uint32_t version = kStateVersion;
  uint32_t variant = 0;
  uint64_t program = 0;
  uint64_t adapter = 0;
  Fill present, copied;
  int64_t message_bytes = 0;
  uint64_t body_checksum = 0, checksum = 0;

  uint64_t own_checksum() const {
    return dragonet::checksum(std::as_bytes(std::span(this, 1)).first(sizeof *this - 8));
  }
};
static_assert(sizeof(StateHeader) == 88);

Result<StateHeader> header_for(const Program& program) {
  const Bytes start = program.file().bytes.slice(0, kProgramHeaderBytes);
  DGN_TRY(start.fetch());
  const auto variant = static_cast<uint32_t>(&program.variant() - program.file().program.variants.data());
  return StateHeader{.variant = variant, .program = checksum(start.span())};
}

int64_t body_bytes(History& history, const StateHeader& header) {
  int64_t bytes = header.message_bytes;
  history.visit([&](std::span<std::byte> part) { bytes += std::ssize(part); });
  return bytes;
}

Error bad_state(std::string_view cause) {
  return fail(ErrorCode::kInvalidFile, cause, "; start a new conversation, and give it the chat again");
}

Status expect_own(const StateHeader& header, const Program& program) {
  if (header.magic != kStateMagic) return bad_state("it is not a saved conversation, or its first bytes are damaged");
  if (header.version > kStateVersion) {
    return fail(ErrorCode::kUnsupported, "it is damaged, or has version ", header.version,
                " and this Dragonet reads up to version ", kStateVersion, "; upgrade Dragonet");
  }
  if (header.checksum != header.own_checksum()) return bad_state("it is damaged: the checksum of its header is wrong");
  DGN_LET(const StateHeader own, header_for(program));
  if (header.program != own.program) return bad_state("it was saved by another model, or another compile of this one");
  if (header.variant == own.variant) return {};
  return bad_state(cat("it was saved by another variant of this model, not the one for ", program.variant().target));
}

bool holds_program(const std::string& path) {
  const Result<Descriptor> file = open_to_read(path);
  if (!file.ok()) return false;
  const Result<FileStamp> stamp = FileStamp::of(file->get());
  std::array<char, 8> magic{};
  return stamp.ok() && read_unchanged(file->get(), *stamp, 0, std::as_writable_bytes(std::span(magic))).ok() &&
         magic == kProgramMagic;
}

}  // namespace

Status save_state(const std::string& path, Decoder& decoder, const Tree& messages, ChatPhotos& photos) {
  DGN_REQUIRE(!holds_program(path), "it is a compiled model, which would be lost; give the conversation its own file");
  // An encoder reruns for each prompt, so none of such a model's state could be reused.
  History nothing;
  History& history = decoder.has_encoder() ? nothing : decoder.history();
  const std::string encoded = encode(messages);
  const std::vector<std::string>& adapters = decoder.adapters();
  DGN_LET(StateHeader header, header_for(decoder.program()));
  if (!decoder.adapter().empty())
    header.adapter = std::ranges::find(adapters, decoder.adapter()) - adapters.begin() + 1;
  header.present = history.present();
  header.copied = history.copied();
  header.message_bytes = std::ssize(encoded);
  DGN_TRY(expect_at_most(kMaxJsonBytes, header.message_bytes, "bytes of messages"));
  DGN_LET(const auto photo_rows, photos.saved_rows());
  int64_t bytes = int64_t{sizeof header} + body_bytes(history, header);
  for (const std::span<const std::byte> rows : photo_rows) bytes += std::ssize(rows);
  DGN_LET(const Buffer file, Buffer::allocate(bytes));
  std::byte* next = file.data() + sizeof header;
  history.visit([&](std::span<std::byte> part) { next = std::ranges::copy(part, next).out; });
  next = std::ranges::copy(std::as_bytes(std::span(encoded)), next).out;
  for (const std::span<const std::byte> rows : photo_rows) next = std::ranges::copy(rows, next).out;
  header.body_checksum = checksum(file.bytes().span().subspan(sizeof header));
  header.checksum = header.own_checksum();
  std::memcpy(file.data(), &header, sizeof header);
  // The file holds the user's messages, so only its owner may read it.
  return replace_file(path, file.bytes().span(), 0600);
}

Result<SavedChat> load_state(const std::string& path, const ModelText& text, Decoder& decoder) {
  const int64_t context = text.data().context;
  DGN_LET(const Descriptor file, open_to_read(path));
  DGN_LET(const FileStamp stamp, FileStamp::of(file.get()));
  StateHeader header;
  const int64_t size = stamp.size - int64_t{sizeof header};
  if (size < 0) return bad_state("it is truncated, or is not a saved conversation");
  DGN_TRY(read_unchanged(file.get(), stamp, 0, std::as_writable_bytes(std::span(&header, 1))));
  DGN_TRY(expect_own(header, decoder.program()));
  const auto is_sound = [](Fill fill, int64_t most) {
    return fill.tokens >= 0 && fill.tokens <= most && fill.written >= fill.tokens;
  };
  if (!is_sound(header.present, context) || !is_sound(header.copied, header.present.tokens) ||
      header.message_bytes < 0 || header.message_bytes > kMaxJsonBytes || header.adapter > decoder.adapters().size())
    return bad_state("it is damaged: its header is malformed");
  if (header.adapter > 0) DGN_TRY(decoder.choose_adapter(decoder.adapters()[header.adapter - 1]));
  History& history = decoder.history();
  DGN_TRY(history.assume(header.present, header.copied));
  // The embeddings of the messages' photos come last.
  const int64_t photo_bytes = size - body_bytes(history, header);
  if (photo_bytes < 0 || photo_bytes > (text.photos().takes_photos() ? context * decoder.embedding_type().bytes() : 0))
    return bad_state("it is damaged: it is truncated, or has grown");

  DGN_LET(const Buffer body, Buffer::allocate(size));
  DGN_TRY(read_unchanged(file.get(), stamp, sizeof header, {body.data(), static_cast<size_t>(size)}));
  if (checksum(body.bytes().span()) != header.body_checksum) return bad_state("it is damaged: its checksum is wrong");
  const std::byte* next = body.data();
  history.visit([&](std::span<std::byte> part) {
    std::copy_n(std::exchange(next, next + part.size()), part.size(), part.data());
  });
  Result<Tree> messages = decode({next, static_cast<size_t>(header.message_bytes)});
  const Tree::List* list = messages.ok() ? messages->as<Tree::List>() : nullptr;
  if (list == nullptr || (!list->empty() && !validate({*messages}).ok()))
    return bad_state("it is damaged: its messages are malformed");
  Result<ChatPhotos> photos = ChatPhotos::restore(text.photos(), decoder, *messages,
                                                  {next + header.message_bytes, static_cast<size_t>(photo_bytes)});
  if (photos.ok()) return SavedChat{std::move(*messages), std::move(*photos)};
  return photos.error().code() == ErrorCode::kOutOfMemory ? photos.error()
                                                          : bad_state("it is damaged: its photos are malformed");
}

}  // namespace dragonet::llm
