// Contexts that were prepared on this machine, kept on disk.
#pragma once

#include <optional>
#include <vector>

#include "base/bytes.h"
#include "base/tree.h"

namespace dragonet::qnn {

struct PreparedContext {
  Bytes binary;
  std::vector<uint32_t> port_ids;  // The ids of each graph's inputs and outputs, graph by graph.
};

// Returns a checksum of the whole tree, for a cache entry's key.
uint64_t digest_of(const Tree& tree, uint64_t before = 0);

// Returns nothing if the entry at `path` is missing or damaged.
std::optional<PreparedContext> find_cached(const std::string& path, size_t port_count);
Status store_cached(const std::string& path, const PreparedContext& context);

}  // namespace dragonet::qnn
