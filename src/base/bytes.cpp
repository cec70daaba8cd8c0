#include "base/bytes.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

namespace dragonet {

namespace {

// Some systems give huge pages only on request. Filling a large block in small pages takes three times as long.
void ask_for_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] size_t size) {
#if defined(MADV_HUGEPAGE)
  constexpr size_t kHugePage = 2 << 20;
  if (size >= 8 * kHugePage && std::align(kHugePage, kHugePage, memory, size) != nullptr)
    madvise(memory, size / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

}  // namespace

Result<Buffer> Buffer::allocate(int64_t size) {
  // calloc takes large blocks from the kernel already zeroed, so pages that go unused cost nothing.
  size_t space = static_cast<size_t>(size) + kAlignment;
  void* memory = size < 0 ? nullptr : std::calloc(space, 1);
  if (memory == nullptr) return fail(ErrorCode::kOutOfMemory, "out of memory: cannot allocate ", size, " bytes");
  ask_for_huge_pages(memory, space);
  Buffer buffer;
  buffer.owner_ = std::shared_ptr<void>(memory, std::free);
  buffer.data_ = static_cast<std::byte*>(std::align(kAlignment, size, memory, space));
  buffer.size_ = size;
  return buffer;
}

Result<Bytes> Bytes::aligned_to(int64_t alignment) const {
  if (reinterpret_cast<uintptr_t>(data_) % alignment == 0) return *this;
  DGN_TRY(fetch());
  DGN_LET(const Buffer copy, Buffer::allocate(size_));
  std::memcpy(copy.data(), data_, size_);
  return copy.bytes();
}

}  // namespace dragonet
