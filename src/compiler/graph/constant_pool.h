#pragma once

#include <unordered_map>
#include <vector>

#include "format/container.h"

namespace dragonet {

// A file's constants, each stored once however many variants, methods and layers have the same bytes.
class ConstantPool {
 public:
  // The pool's own copy of these bytes, so that the caller's may go.
  Bytes shared(const Bytes& bytes) {
    const ConstantId id = add(bytes);
    return constants_[id];
  }
  ConstantId add(const Bytes& bytes);
  int64_t bytes() const;
  // Moves the large ones out of memory, as spill.h says.
  void spill();
  const std::vector<Bytes>& constants() const { return constants_; }

 private:
  std::vector<Bytes> constants_;
  std::unordered_multimap<uint64_t, ConstantId> by_checksum_;
};

}  // namespace dragonet
