#include "compiler/graph/constant_pool.h"

#include <algorithm>
#include <cstring>

#include "compiler/graph/spill.h"
#include "format/checksum.h"

namespace dragonet {

ConstantId ConstantPool::add(const Bytes& bytes) {
  // Hashing the first and last 16 KB tells nearly all constants apart, and a match is compared in full anyway.
  const auto end_bytes = static_cast<size_t>(std::min<int64_t>(bytes.size(), 1 << 14));
  const uint64_t key = checksum(bytes.span().first(end_bytes)) + 3 * checksum(bytes.span().last(end_bytes));
  for (auto [match, end] = by_checksum_.equal_range(key); match != end; ++match) {
    const Bytes& known = constants_[match->second];
    if (known.size() == bytes.size() &&
        (known.data() == bytes.data() || end_bytes == 0 || std::memcmp(known.data(), bytes.data(), bytes.size()) == 0))
      return match->second;
  }
  constants_.push_back(bytes);
  return by_checksum_.emplace(key, constants_.size() - 1)->second;
}

void ConstantPool::spill() {
  for (Bytes& constant : constants_) release_pages(constant = spilled(constant));
}

int64_t ConstantPool::bytes() const {
  int64_t total = 0;
  for (const Bytes& constant : constants_) total += constant.size();
  return total;
}

}  // namespace dragonet
