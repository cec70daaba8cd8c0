#include "backends/qnn/run/cache.h"

#include <sys/stat.h>

#include "base/file.h"
#include "base/record.h"
#include "format/checksum.h"

namespace dragonet::qnn {
namespace {

// The description of a container whose one constant is the binary.
struct CacheEntry {
  std::string key;
  std::vector<std::vector<uint32_t>> port_ids;

  void fields(auto& field) {
    field("key", key);
    field("port_ids", port_ids);
  }
};

std::string path_for(const std::string& folder, const std::string& key) {
  return cat(folder, "/", static_cast<int64_t>(checksum(std::as_bytes(std::span(key))) >> 1U), ".context");
}

}  // namespace

std::optional<PreparedContext> find_cached(const std::string& folder, const std::string& key) {
  const Result<Bytes> file = read_file(path_for(folder, key));
  const Result<Container> container = file.ok() ? read_container(*file) : file.error();
  if (!container.ok() || container->constants.size() != 1) return std::nullopt;
  const Result<CacheEntry> entry = parse<CacheEntry>(container->description);
  if (!entry.ok() || entry->key != key) return std::nullopt;
  return PreparedContext{container->constants[0], entry->port_ids};
}

Status store_cached(const std::string& folder, const std::string& key, const PreparedContext& context) {
  for (size_t end = 0; end != std::string::npos;) {
    end = folder.find('/', end + 1);
    mkdir(folder.substr(0, end).c_str(), 0700);
  }
  DGN_LET(const Bytes file, write_container({to_tree(CacheEntry{key, context.port_ids}), {context.binary}}));
  return replace_file(path_for(folder, key), file.span());
}

}  // namespace dragonet::qnn
