#include "compiler/constant_pool.h"

#include <algorithm>

#include "format/checksum.h"

namespace dragonet {

ConstantId ConstantPool::add(const Bytes& bytes) {
  const uint64_t key = checksum(bytes.span());
  for (auto [match, end] = by_checksum_.equal_range(key); match != end; ++match) {
    if (std::ranges::equal(constants_[match->second].span(), bytes.span())) return match->second;
  }
  constants_.push_back(bytes);
  return by_checksum_.emplace(key, constants_.size() - 1)->second;
}

}  // namespace dragonet
