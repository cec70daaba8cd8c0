#include "format/container.h"

#include <array>
#include <bit>
#include <cstring>

#include "base/dims.h"
#include "format/checksum.h"
#include "format/tree_codec.h"

namespace dragonet {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is read and written in place");

enum SectionIndex { kDescription, kIndex, kConstants, kSectionCount };
constexpr std::array<const char*, kSectionCount> kSectionNames = {"description", "index", "weights"};

struct Section {
  uint64_t size;
  uint64_t checksum;
};

// The sections follow in order with no gaps, so that a checksum covers every byte of the file.
struct Header {
  std::array<char, 8> magic;
  uint32_t version;
  uint32_t section_count;
  std::array<Section, kSectionCount> sections;
  std::array<uint64_t, 7> reserved;
  uint64_t checksum;

  uint64_t own_checksum() const {
    return dragonet::checksum(std::as_bytes(std::span(this, 1)).first(sizeof *this - 8));
  }
};
static_assert(sizeof(Header) == kProgramHeaderBytes);

struct IndexEntry {
  uint64_t offset;  // From the start of the constants section.
  uint64_t size;
};

template <class... Parts>
Error damaged(const Parts&... parts) {
  return fail(ErrorCode::kInvalidFile, parts..., "; copy or compile it again");
}

Result<Header> read_header(const Bytes& file) {
  Header header{};
  if (file.size() == 0) return damaged("it is empty");
  const size_t present = std::min<size_t>(file.size(), sizeof header);
  DGN_TRY(file.slice(0, static_cast<int64_t>(present)).fetch());
  std::memcpy(&header, file.data(), present);
  if (std::memcmp(file.data(), kProgramMagic.data(), std::min(present, kProgramMagic.size())) != 0) {
    return fail(ErrorCode::kInvalidFile,
                "it is not a Dragonet program, or its first bytes are damaged; `dragonet compile` writes one");
  }
  if (present < sizeof header) return damaged("it is truncated inside its header, at ", present, " bytes");
  if (header.checksum != header.own_checksum()) return damaged("it is damaged: the checksum of its header is wrong");
  if (header.version == 0 || header.version > kFormatVersion || header.section_count != kSectionCount) {
    return fail(ErrorCode::kUnsupported, "it has format version ", header.version,
                " and this Dragonet reads up to version ", kFormatVersion, "; upgrade Dragonet");
  }
  uint64_t size = sizeof header;
  for (const Section& section : header.sections) {
    if (section.size % kAlignment != 0 || section.size >> 48 != 0) return damaged("its header is malformed");
    size += section.size;
  }
  const auto actual = static_cast<uint64_t>(file.size());
  if (actual < size) return damaged("it is truncated: it has ", actual, " of its ", size, " bytes");
  if (actual > size) return damaged("it is damaged: it has ", actual, " bytes where ", size, " were written");
  return header;
}

Status expect_checksum(const Header& header, int section, uint64_t sum) {
  if (sum == header.sections[section].checksum) return {};
  return damaged("it is damaged: the checksum of its ", kSectionNames[section], " is wrong");
}

}  // namespace

Result<Bytes> write_container(Container container) {
  const std::string description = encode(container.description);
  std::vector<uint64_t> index = {container.constants.size()};
  int64_t constants_size = 0;
  for (const Bytes& constant : container.constants) {
    index.insert(index.end(), {static_cast<uint64_t>(constants_size), static_cast<uint64_t>(constant.size())});
    constants_size += round_up(constant.size(), kAlignment);
  }
  const int64_t index_size = std::ssize(index) * 8;
  const std::array<int64_t, kSectionCount> sizes = {round_up(std::ssize(description), kAlignment),
                                                    round_up(index_size, kAlignment), constants_size};
  std::array<int64_t, kSectionCount + 1> starts = {sizeof(Header)};
  for (int i = 0; i < kSectionCount; ++i) starts[i + 1] = starts[i] + sizes[i];

  DGN_LET(const Buffer file, Buffer::allocate(starts.back()));
  std::memcpy(file.data() + starts[kDescription], description.data(), description.size());
  std::memcpy(file.data() + starts[kIndex], index.data(), index_size);
  for (size_t i = 0; i < container.constants.size(); ++i) {
    DGN_TRY(container.constants[i].fetch());
    std::ranges::copy(container.constants[i].span(), file.data() + starts[kConstants] + index[1 + 2 * i]);
    container.constants[i] = {};
  }
  Header header{.magic = kProgramMagic, .version = kFormatVersion, .section_count = kSectionCount};
  for (int i = 0; i < kSectionCount; ++i) {
    header.sections[i] = {static_cast<uint64_t>(sizes[i]), checksum(file.bytes().slice(starts[i], sizes[i]).span())};
  }
  header.checksum = header.own_checksum();
  std::memcpy(file.data(), &header, sizeof header);
  return file.bytes();
}

Result<Container> read_container(const Bytes& given, bool verify_constants) {
#if defined(__aarch64__)
  // An APK aligns an asset to only 4 bytes. No load on arm64 needs more.
  DGN_LET(const Bytes file, given.aligned_to(4));
#else
  DGN_LET(const Bytes file, given.aligned_to(16));
#endif
  DGN_LET(const Header header, read_header(file));
  std::array<Bytes, kSectionCount> sections;
  int64_t start = sizeof header;
  for (int i = 0; i < kSectionCount; ++i) {
    sections[i] = file.slice(start, static_cast<int64_t>(header.sections[i].size));
    start += sections[i].size();
    if (i == kConstants) break;
    DGN_TRY(sections[i].fetch());
    DGN_TRY(expect_checksum(header, i, checksum(sections[i].span())));
  }
  if (verify_constants) DGN_TRY(verify_constants_of(file, true));

  Container container{.version = header.version};
  DGN_LET(container.description, decode(sections[kDescription].span()));
  const Bytes& index = sections[kIndex];
  uint64_t count = 0;
  if (index.size() > 0) std::memcpy(&count, index.data(), sizeof count);
  if (count >= index.size() / sizeof(IndexEntry)) return damaged("its index is malformed");
  const auto available = static_cast<uint64_t>(sections[kConstants].size());
  for (uint64_t i = 0; i < count; ++i) {
    IndexEntry entry{};
    std::memcpy(&entry, index.data() + sizeof count + i * sizeof entry, sizeof entry);
    if (entry.offset % kAlignment != 0 || entry.offset > available || entry.size > available - entry.offset) {
      return damaged("its index is malformed");
    }
    container.constants.push_back(
        sections[kConstants].slice(static_cast<int64_t>(entry.offset), static_cast<int64_t>(entry.size)));
  }
  return container;
}

Status verify_constants_of(const Bytes& file, bool keep) {
  DGN_LET(const Header header, read_header(file));
  const auto constants = file.span().last(header.sections[kConstants].size);
  if (file.source() == nullptr) return expect_checksum(header, kConstants, checksum(constants));
  DGN_LET(const uint64_t sum, file.source()->checksum(constants, keep));
  return expect_checksum(header, kConstants, sum);
}

Result<Bytes> constant_at(std::span<const Bytes> constants, int64_t id) {
  DGN_REQUIRE(id >= 0 && id < std::ssize(constants), "there is no constant ", id);
  DGN_TRY(constants[id].fetch());
  return constants[id];
}

}  // namespace dragonet
