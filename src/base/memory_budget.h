#pragma once

#include <atomic>

#include "base/bytes.h"

namespace dragonet {

// Bounds the buffers that are allocated through it and its copies, for as long as they live. The system alone would
// promise any number of them, and kill the process once they were filled.
class MemoryBudget {
 public:
  // 0 is all the memory that this machine has.
  explicit MemoryBudget(int64_t limit = 0);

  Status expect_room(int64_t size) const;
  // The same memory, counted for as long as the result lives.
  Buffer charge(const Buffer& buffer) const;
  Result<Buffer> allocate(int64_t size) const;
  // Makes `buffer` at least `size` bytes. If it has to grow, it loses its contents.
  Status reserve(Buffer& buffer, int64_t size) const;

 private:
  int64_t limit_;
  std::shared_ptr<std::atomic<int64_t>> used_;
};

}  // namespace dragonet
