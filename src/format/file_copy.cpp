#include "format/file_copy.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <vector>

#include "base/dims.h"
#include "base/file.h"
#include "base/fork.h"
#include "format/checksum.h"

namespace dragonet {
namespace {

// Small enough that a block is still in the CPU's cache when its checksum is computed.
constexpr int64_t kBlockBytes = 256 << 10;
// A smaller file is read whole, as that costs little and frees its descriptor.
constexpr int64_t kLeastBytesOnDemand = 4 << 20;

// Only Android's read-only mounts are trusted. Elsewhere, such a mount is often a view of a folder that others write
// to.
bool is_never_written([[maybe_unused]] int fd) {
#if defined(__ANDROID__)
  // The system owns an installed APK, and updates it by replacing it.
  constexpr uid_t kSystem = 1000;
  struct stat file{};
  struct statvfs mount{};
  if (fstatvfs(fd, &mount) == 0 && (mount.f_flag & ST_RDONLY) != 0) return true;
  return fstat(fd, &file) == 0 && file.st_uid == kSystem && geteuid() > kSystem && (file.st_mode & 022) == 0;
#else
  return false;
#endif
}

// Page faults on small pages would take longer than the read, so this asks for huge pages, which must be aligned.
Result<Buffer> allocate_pages(int64_t size) {
  constexpr size_t kHugePage = 2 << 20;
  if (std::cmp_less(size, kHugePage)) return Buffer::allocate(size);
  const size_t length = size + kHugePage;
  void* const mapping = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return fail(ErrorCode::kOutOfMemory, "out of memory: cannot allocate ", size, " bytes");
  void* start = mapping;
  size_t space = length;
  std::align(kHugePage, size, start, space);
  madvise(start, size / kHugePage * kHugePage, MADV_HUGEPAGE);
  return Buffer({start, [mapping, length](void* /*start*/) { munmap(mapping, length); }}, size);
}

// Populating a block's pages in one call is faster than faulting on each. Older kernels refuse, which is harmless.
void populate([[maybe_unused]] std::span<std::byte> bytes) {
#if defined(MADV_POPULATE_WRITE)
  madvise(bytes.data(), bytes.size(), MADV_POPULATE_WRITE);
#endif
}

class FileCopy final : public ByteSource {
 public:
  FileCopy(Descriptor file, const FileStamp& stamp, int64_t offset, Buffer memory)
      : file_(std::move(file)),
        stamp_(stamp),
        offset_(offset),
        memory_(std::move(memory)),
        blocks_(divide_up(memory_.size(), kBlockBytes)),
        missing_(blocks_.size()) {}

  Status fetch(std::span<const std::byte> part) override {
    const std::scoped_lock lock(mutex_);
    const int64_t start = part.data() - memory_.data();
    for (int64_t index = start / kBlockBytes; index * kBlockBytes < start + std::ssize(part); ++index)
      DGN_TRY(fetch_block(index));
    return {};
  }

  Result<uint64_t> checksum(std::span<const std::byte> part, bool keep) override {
    const std::scoped_lock lock(mutex_);
    DGN_LET(const Buffer scratch, Buffer::allocate(keep || missing_ == 0 ? 0 : kBlockBytes));
    Checksum sum;
    for (int64_t at = part.data() - memory_.data(); at < memory_.size();) {
      const int64_t index = at / kBlockBytes;
      Block& block = blocks_[index];
      if (keep || at % kBlockBytes != 0) DGN_TRY(fetch_block(index));
      const std::span bytes(block.is_fetched ? memory_.data() + at : scratch.data(), end_of(index) - at);
      if (!block.is_fetched) DGN_TRY(read_unchanged(file_.get(), stamp_, offset_ + at, bytes));
      block.before = sum;
      sum.add(bytes);
      block.after = sum.value();
      at = end_of(index);
    }
    return sum.value();
  }

 private:
  struct Block {
    bool is_fetched = false;
    // The running checksum before and after this block. It detects a change that kept the file's modification time.
    Checksum before;
    std::optional<uint64_t> after;
  };

  int64_t end_of(int64_t index) const { return std::min((index + 1) * kBlockBytes, memory_.size()); }

  Status fetch_block(int64_t index) {
    Block& block = blocks_[index];
    if (block.is_fetched) return {};
    const int64_t start = index * kBlockBytes;
    const std::span bytes(memory_.data() + start, end_of(index) - start);
    populate(bytes);
    DGN_TRY(read_unchanged(file_.get(), stamp_, offset_ + start, bytes));
    if (block.after) {
      Checksum sum = block.before;
      sum.add(bytes);
      if (sum.value() != *block.after) return changed_file();
    }
    block.is_fetched = true;
    if (--missing_ == 0) file_ = Descriptor();
    return {};
  }

  BriefMutex mutex_;
  Descriptor file_;
  FileStamp stamp_;
  int64_t offset_;
  Buffer memory_;  // Its pages cost nothing until they are filled.
  std::vector<Block> blocks_;
  size_t missing_;
};

}  // namespace

Result<Bytes> copy_on_demand(int fd, int64_t offset, int64_t size) {
  if (is_never_written(fd)) return map_file(fd, offset, size);
  DGN_LET(const FileStamp stamp, FileStamp::of(fd));
  DGN_LET(size, stamp.part_size(offset, size));
  Descriptor own(fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if (!own.valid()) return system_error("cannot open it");
  DGN_LET(const Buffer memory, allocate_pages(size));
  const auto copy = std::make_shared<FileCopy>(std::move(own), stamp, offset, memory);
  Bytes bytes(memory.data(), size, copy, copy.get());
  if (size < kLeastBytesOnDemand) DGN_TRY(bytes.fetch());
  return bytes;
}

Result<Bytes> copy_on_demand(const std::string& path) {
  DGN_LET(const Descriptor file, open_to_read(path));
  return copy_on_demand(file.get());
}

}  // namespace dragonet
