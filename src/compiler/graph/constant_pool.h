#pragma once

#include <unordered_map>
#include <vector>

#include "format/container.h"

namespace dragonet {

// Collects a file's constants. Equal bytes are stored once, however many variants, methods and layers use them.
class ConstantPool {
 public:
  // Adds `bytes` and returns the pool's copy of them, so that the caller can release a duplicate.
  Bytes shared(const Bytes& bytes) {
    const ConstantId id = add(bytes);
    return constants_[id];
  }
  ConstantId add(const Bytes& bytes);
  int64_t bytes() const;
  // Moves the large constants to temporary files; see spill.h.
  void spill();
  const std::vector<Bytes>& constants() const { return constants_; }

 private:
  std::vector<Bytes> constants_;
  std::unordered_multimap<uint64_t, ConstantId> by_checksum_;
};

}  // namespace dragonet
