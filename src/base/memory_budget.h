#pragma once

#include <atomic>

#include "base/bytes.h"

namespace dragonet {

// Limits the total size of the live buffers that were allocated through this budget or its copies. Without it, the
// system would overcommit, and kill the process once the buffers were filled.
class MemoryBudget {
 public:
  // A limit of 0 means this machine's physical memory.
  explicit MemoryBudget(int64_t limit = 0);

  Status expect_room(int64_t size) const;
  // Returns a buffer over the same memory, which counts against the budget for as long as it lives.
  Buffer charge(const Buffer& buffer) const;
  Result<Buffer> allocate(int64_t size) const;
  // Makes `buffer` at least `size` bytes. If it has to grow, it loses its contents.
  Status reserve(Buffer& buffer, int64_t size) const;

 private:
  int64_t limit_;
  std::shared_ptr<std::atomic<int64_t>> used_;
};

}  // namespace dragonet
