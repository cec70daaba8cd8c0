#include "backends/qnn/run/cache.h"

#include <cstring>

#include "format/checksum.h"
#include "runtime/cache_folder.h"

namespace dragonet::qnn {
namespace {

uint64_t chained(uint64_t before, const void* data, size_t size) {
  const std::array<uint64_t, 2> both = {before, checksum({static_cast<const std::byte*>(data), size})};
  return checksum(std::as_bytes(std::span(both)));
}

}  // namespace

uint64_t digest_of(const Tree& tree, uint64_t before) {
  if (const auto* flag = tree.as<bool>()) return chained(before, flag, sizeof *flag);
  if (const auto* integer = tree.as<int64_t>()) return chained(before, integer, sizeof *integer);
  if (const auto* real = tree.as<double>()) return chained(before, real, sizeof *real);
  if (const auto* text = tree.as<std::string>()) return chained(before, text->data(), text->size());
  if (const auto* list = tree.as<Tree::List>()) {
    for (const Tree& item : *list) before = digest_of(item, before);
  } else if (const auto* map = tree.as<Tree::Map>()) {
    for (const auto& [key, value] : *map) before = digest_of(value, chained(before, key.data(), key.size()));
  }
  return chained(before, "end", 3);
}

// An entry holds the binary, then the ports' ids, then a checksum of both.
std::optional<PreparedContext> find_cached(const std::string& path, size_t port_count) {
  const Result<Bytes> file = read_file(path);
  const auto id_bytes = static_cast<int64_t>(port_count * sizeof(uint32_t));
  uint64_t sum = 0;
  const int64_t summed = file.ok() ? file->size() - int64_t{sizeof sum} : 0;
  if (summed <= id_bytes) return std::nullopt;
  std::memcpy(&sum, file->data() + summed, sizeof sum);
  if (sum != checksum(file->span().first(summed))) return std::nullopt;
  PreparedContext context{file->slice(0, summed - id_bytes), std::vector<uint32_t>(port_count)};
  std::copy_n(file->data() + context.binary.size(), id_bytes, reinterpret_cast<std::byte*>(context.port_ids.data()));
  return context;
}

Status store_cached(const std::string& path, const PreparedContext& context) {
  const auto ids = std::as_bytes(std::span(context.port_ids));
  const int64_t summed = context.binary.size() + std::ssize(ids);
  DGN_LET(const Buffer file, Buffer::allocate(summed + int64_t{sizeof(uint64_t)}));
  std::ranges::copy(ids, std::ranges::copy(context.binary.span(), file.data()).out);
  const uint64_t sum = checksum(file.bytes().span().first(summed));
  std::memcpy(file.data() + summed, &sum, sizeof sum);
  return store_in_cache(path, file.bytes().span());
}

}  // namespace dragonet::qnn
