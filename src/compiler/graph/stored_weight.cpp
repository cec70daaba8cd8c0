#include "compiler/graph/stored_weight.h"

#include "backends/cpu/isa/isa.h"

namespace dragonet {
namespace {

Result<FileStamp> stamp_of(const StoredWeight::Part& part) {
  DGN_LET(const Descriptor file, open_to_read(part.path));
  DGN_LET(const FileStamp stamp, FileStamp::of(file.get()));
  DGN_REQUIRE(stamp.part_size(part.offset, part.type.bytes()).ok(), "it is cut short");
  return stamp;
}

// The file is opened for each use, as a model has more weights than a process may have descriptors.
Status read_widened(const StoredWeight::Part& part, const FileStamp& stamp, float* out) {
  constexpr int64_t kHalvesAtOnce = 1 << 17;
  DGN_LET(const Descriptor file, open_to_read(part.path));
  const int64_t count = part.type.elements();
  if (part.type.dtype == DType::kFloat32)
    return read_unchanged(file.get(), stamp, part.offset, std::as_writable_bytes(std::span(out, count)));
  const cpu::Stored kind = part.type.dtype == DType::kFloat16 ? cpu::Stored::kHalf : cpu::Stored::kBFloat;
  std::vector<std::byte> halves(2 * std::min(count, kHalvesAtOnce));
  for (int64_t first = 0; first < count; first += kHalvesAtOnce) {
    const int64_t taken = std::min(count - first, kHalvesAtOnce);
    DGN_TRY(read_unchanged(file.get(), stamp, part.offset + 2 * first, std::span(halves).first(2 * taken)));
    cpu::supported_isas().front()->widen(kind, halves.data(), out + first, taken);
  }
  return {};
}

}  // namespace

Result<std::shared_ptr<StoredWeight>> StoredWeight::open(std::span<const Part> parts) {
  auto weight = std::make_shared<StoredWeight>();
  for (const Part& part : parts) {
    DGN_TRY(part.type.validate());
    DGN_REQUIRE(
        part.type.dtype <= DType::kBFloat16 && part.type.rank() == 2 && part.type.shape[1] == parts[0].type.shape[1],
        part.type, " cannot be a part of this weight");
    const Result<FileStamp> stamp = stamp_of(part);
    if (!stamp.ok()) return stamp.error().within(cat("cannot read ", part.path));
    weight->parts_.emplace_back(part, *stamp);
    weight->type_.shape = {weight->type_.shape[0] + part.type.shape[0], part.type.shape[1]};
  }
  return weight;
}

Tensor StoredWeight::read() const {
  const Result<Tensor> whole = Tensor::allocate(type_);
  if (!whole.ok()) throw std::bad_alloc();
  auto* out = whole->view().as<float>();
  for (const auto& [part, stamp] : parts_) {
    const Status status = read_widened(part, stamp, std::exchange(out, out + part.type.elements()));
    if (!status.ok()) throw UnreadableWeight(cat("cannot read ", part.path, ": ", status.error().message()));
  }
  return *whole;
}

}  // namespace dragonet
