#include "compiler/graph/stored_weight.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "backends/cpu/isa/isa.h"
#include "base/file.h"

namespace dragonet {
namespace {

// A file need not align its tensors, so they are copied as bytes.
void widen(const Tensor& part, float* out) {
  const int64_t count = part.type.elements();
  if (part.type.dtype == DType::kFloat32) {
    std::memcpy(out, part.bytes.data(), part.bytes.size());
    return;
  }
  const cpu::Stored kind = part.type.dtype == DType::kFloat16 ? cpu::Stored::kHalf : cpu::Stored::kBFloat;
  cpu::supported_isas().front()->widen(kind, part.bytes.data(), out, count);
}

// Mapping the whole file for each of its tensors would take hundreds of times its size in addresses.
Result<Bytes> map_part(const StoredWeight::Part& part) {
  const Descriptor file(open(part.path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return system_error(cat("cannot open ", part.path));
  const int64_t size = part.type.bytes();
  DGN_REQUIRE(part.offset >= 0 && part.offset <= lseek(file.get(), 0, SEEK_END) - size, part.path, " is cut short");
  Result<Bytes> bytes = map_file(file.get(), part.offset, size);
  if (!bytes.ok()) return bytes.error().within(part.path);
  return bytes;
}

// They are read from the file again if they are needed.
void release_pages(const Bytes& mapped) {
  const auto within = static_cast<int64_t>(reinterpret_cast<uintptr_t>(mapped.data()) % sysconf(_SC_PAGESIZE));
  madvise(const_cast<std::byte*>(mapped.data() - within), within + mapped.size(), MADV_DONTNEED);
}

}  // namespace

Result<std::shared_ptr<StoredWeight>> StoredWeight::open(std::span<const Part> parts) {
  auto weight = std::make_shared<StoredWeight>();
  for (const Part& part : parts) {
    DGN_TRY(part.type.validate());
    DGN_REQUIRE(
        part.type.dtype <= DType::kBFloat16 && part.type.rank() == 2 && part.type.shape[1] == parts[0].type.shape[1],
        part.type, " cannot be a part of this weight");
    DGN_LET(const Bytes bytes, map_part(part));
    weight->parts_.push_back({part.type, bytes});
    weight->type_.shape = {weight->type_.shape[0] + part.type.shape[0], part.type.shape[1]};
  }
  return weight;
}

Tensor StoredWeight::read() const {
  const Result<Tensor> whole = Tensor::allocate(type_);
  if (!whole.ok()) throw std::bad_alloc();
  auto* out = whole->view().as<float>();
  for (const Tensor& part : parts_) {
    widen(part, std::exchange(out, out + part.type.elements()));
    release_pages(part.bytes);
  }
  return *whole;
}

}  // namespace dragonet
