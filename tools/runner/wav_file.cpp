#include "wav_file.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>

#include "file_formats.h"

namespace dragonet::runner {
namespace {

constexpr uint64_t kIntegers = 1, kFloats = 3, kALaw = 6, kMuLaw = 7, kExtensible = 0xFFFE;
constexpr uint64_t kSamplesAtOnce = 16384;
// Every field that is read from a header chunk lies within this many bytes.
constexpr uint64_t kChunkHeadBytes = 40;

// Returns fewer bytes at the end of the file.
std::string read_up_to(std::istream& file, uint64_t count) {
  std::string bytes(count, '\0');
  file.read(bytes.data(), static_cast<std::streamsize>(count));
  bytes.resize(file.gcount());
  return bytes;
}

// Bytes that are missing count as zeros.
uint64_t little_endian(std::string_view bytes, size_t offset, size_t count) {
  uint64_t value = 0;
  for (size_t i = 0; i < count && offset + i < bytes.size(); ++i)
    value |= uint64_t{static_cast<unsigned char>(bytes[offset + i])} << (8 * i);
  return value;
}

// G.711 stores a sign, three bits of exponent and four of mantissa, with some bits inverted.
float expand_g711(uint64_t byte, bool is_a_law) {
  byte ^= is_a_law ? 0xD5U : 0xFFU;
  const uint64_t exponent = (byte >> 4U) & 7U;
  const uint64_t mantissa = 2 * (byte & 15U) + 1;
  const uint64_t a_law = (exponent == 0 ? mantissa : (mantissa + 32) << (exponent - 1)) * 8;
  const uint64_t mu_law = (((mantissa + 32) << exponent) - 33) * 4;
  return static_cast<float>(is_a_law ? a_law : mu_law) / (byte >= 0x80 ? -32768.0F : 32768.0F);
}

// A program that writes to a pipe, or was killed, leaves 0 or a size near 2 or 4 GB where it could not know the true
// one.
bool is_placeholder(uint64_t size) {
  return size == 0 || (size >= 0x7FFF0000 && size <= 0x80000000) || (size >= 0xFFFF0000 && size <= 0xFFFFFFFF);
}

}  // namespace

Status WavReader::read_format(std::string_view chunk) {
  encoding_ = little_endian(chunk, 0, 2);
  if (encoding_ == kExtensible) encoding_ = little_endian(chunk, 24, 2);
  channels_ = static_cast<int64_t>(little_endian(chunk, 2, 2));
  sample_rate_ = static_cast<int64_t>(little_endian(chunk, 4, 4));
  DGN_REQUIRE(chunk.size() >= 16 && channels_ > 0, "its header is damaged");
  sample_bytes_ = static_cast<int64_t>(little_endian(chunk, 12, 2)) / channels_;
  const bool is_known = encoding_ == kIntegers ? sample_bytes_ >= 1 && sample_bytes_ <= 4
                        : encoding_ == kFloats ? sample_bytes_ == 4 || sample_bytes_ == 8
                                               : (encoding_ == kALaw || encoding_ == kMuLaw) && sample_bytes_ == 1;
  DGN_REQUIRE(is_known, "its samples are compressed, in format ", encoding_,
              "; save it as PCM, or use `dragonet transcribe --device`");
  return {};
}

Result<WavReader> WavReader::open(std::istream& file) {
  const std::string head = read_up_to(file, 12);
  if (!(head.starts_with("RIFF") || head.starts_with("RF64")) || !head.ends_with("WAVE")) {
    const std::string format = recognised_format("", head + read_up_to(file, 512));
    DGN_REQUIRE(!head.empty(), "it is empty");
    return invalid("it is ", format.empty() ? "not a WAV file" : format,
                   "; dragonet-run reads little-endian WAV files, and `dragonet transcribe --device` any recording");
  }
  WavReader made;
  made.file_ = &file;
  uint64_t long_size = 0;
  while (true) {
    const std::string header = read_up_to(file, 8);
    DGN_REQUIRE(header.size() == 8, "it ends before its samples");
    const uint64_t size = little_endian(header, 4, 4);
    if (header.starts_with("data")) {
      DGN_REQUIRE(made.channels_ > 0, "its header is damaged");
      made.bytes_left_ = !is_placeholder(size) ? size : long_size > 0 ? long_size : UINT64_MAX;
      return made;
    }
    const std::string chunk = read_up_to(file, std::min(size, kChunkHeadBytes));
    if (header.starts_with("fmt ")) DGN_TRY(made.read_format(chunk));
    if (header.starts_with("ds64")) long_size = little_endian(chunk, 8, 8);
    file.ignore(static_cast<std::streamsize>(size + size % 2 - chunk.size()));
  }
}

float WavReader::decode(std::string_view bytes) const {
  const uint64_t bits = little_endian(bytes, 0, sample_bytes_);
  if (encoding_ == kFloats && sample_bytes_ == 4) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (encoding_ == kFloats)
    return static_cast<float>(std::clamp<double>(std::bit_cast<double>(bits), -FLT_MAX, FLT_MAX));
  if (encoding_ != kIntegers) return expand_g711(bits, encoding_ == kALaw);
  if (sample_bytes_ == 1) return static_cast<float>(bits) / 128 - 1;
  return static_cast<float>(static_cast<int32_t>(bits << (32 - 8 * sample_bytes_))) * 0x1p-31F;
}

Result<std::span<float>> WavReader::read() {
  const std::string bytes = read_up_to(*file_, std::min(bytes_left_, kSamplesAtOnce * sample_bytes_));
  if (file_->bad()) return fail(ErrorCode::kIo, "reading it failed");
  bytes_left_ -= bytes.size();
  samples_.resize(bytes.size() / sample_bytes_);
  for (size_t i = 0; i < samples_.size(); ++i) samples_[i] = decode(std::string_view(bytes).substr(i * sample_bytes_));
  return std::span(samples_);
}

}  // namespace dragonet::runner
