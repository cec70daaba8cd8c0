#include "base/memory_budget.h"

#include <unistd.h>

namespace dragonet {

MemoryBudget::MemoryBudget(int64_t limit)
    : limit_(limit != 0 ? limit : int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE)),
      used_(std::make_shared<std::atomic<int64_t>>()) {}

Status MemoryBudget::expect_room(int64_t size) const {
  if (size <= limit_ - *used_) return {};
  return fail(ErrorCode::kOutOfMemory, "out of memory: ", size, " more bytes are needed, ", used_->load(),
              " are in use, and the limit is ", limit_, " (max_memory, or by default this machine's memory)");
}

Buffer MemoryBudget::charge(const Buffer& buffer) const {
  *used_ += buffer.size();
  return {{buffer.data(), [buffer, used = used_](void* /*data*/) { *used -= buffer.size(); }}, buffer.size()};
}

Result<Buffer> MemoryBudget::allocate(int64_t size) const {
  DGN_TRY(expect_room(size));
  DGN_LET(const Buffer own, Buffer::allocate(size));
  return charge(own);
}

Status MemoryBudget::reserve(Buffer& buffer, int64_t size) const {
  if (buffer.data() != nullptr && size <= buffer.size()) return {};
  buffer = {};
  DGN_LET(buffer, allocate(size));
  return {};
}

}  // namespace dragonet
