#include "compiler/graph/spill.h"

#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>

#include "base/file.h"

namespace dragonet {
namespace {

// The system fetches the pages. This only marks the bytes as spilled, and keeps their mapping.
struct SpillFile final : ByteSource {
  explicit SpillFile(Bytes bytes) : mapping(std::move(bytes)) {}

  Status fetch(std::span<const std::byte> /*part*/) override { return {}; }
  Result<uint64_t> checksum(std::span<const std::byte> /*part*/, bool /*keep*/) override {
    return fail(ErrorCode::kInternal, "a spilled constant is no part of a program's file");
  }

  Bytes mapping;
};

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
  const auto owner = std::make_shared<SpillFile>(*mapping);
  return {mapping->data(), mapping->size(), owner, owner.get()};
}

void release_pages(const Bytes& bytes) {
  if (const auto* file = dynamic_cast<const SpillFile*>(bytes.source()))
    madvise(const_cast<std::byte*>(file->mapping.data()), file->mapping.size(), MADV_DONTNEED);
}

}  // namespace dragonet
