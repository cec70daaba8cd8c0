#include "compiler/graph/spill.h"

#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>

#include "base/file.h"

namespace dragonet {
namespace {

// The operating system pages the data in. This source only marks bytes as spilled.
struct SpillMark final : ByteSource {
  Status fetch(std::span<const std::byte> /*part*/) override { return {}; }
  Result<uint64_t> checksum(std::span<const std::byte> /*part*/, bool /*keep*/) override {
    return fail(ErrorCode::kInternal, "a spilled constant has no checksum, as it is not in a program's file");
  }
};

SpillMark mark;

}  // namespace

Bytes spilled(const Bytes& bytes) {
  constexpr int64_t kLeastBytes = int64_t{1} << 20;
  if (bytes.size() < kLeastBytes || bytes.source() != nullptr) return bytes;
  std::error_code ignored;
  std::string name = std::filesystem::temp_directory_path(ignored) / "dragonet-XXXXXX";
  const Descriptor file(mkstemp(name.data()));
  if (!file.valid() || unlink(name.c_str()) != 0 || !write_all(file.get(), bytes.span()).ok()) return bytes;
  const Result<Bytes> mapping = map_file(file.get());
  if (!mapping.ok()) return bytes;
  return {mapping->data(), mapping->size(), std::make_shared<Bytes>(*mapping), &mark};
}

void release_pages(const Bytes& bytes) {
  if (bytes.source() == &mark) madvise(const_cast<std::byte*>(bytes.data()), bytes.size(), MADV_DONTNEED);
}

}  // namespace dragonet
