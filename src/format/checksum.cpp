#include "format/checksum.h"

#include <array>
#include <bit>
#include <cstring>

namespace dragonet {
namespace {

constexpr uint64_t kPrime1 = 0x9E3779B185EBCA87;
constexpr uint64_t kPrime2 = 0xC2B2AE3D27D4EB4F;
constexpr uint64_t kPrime3 = 0x165667B19E3779F9;
constexpr uint64_t kPrime4 = 0x85EBCA77C2B2AE63;
constexpr uint64_t kPrime5 = 0x27D4EB2F165667C5;

template <class T>
uint64_t take(std::span<const std::byte>& bytes) {
  T word;
  std::memcpy(&word, bytes.data(), sizeof word);
  bytes = bytes.subspan(sizeof word);
  return word;
}

uint64_t mix(uint64_t lane, uint64_t word) { return std::rotl(lane + word * kPrime2, 31) * kPrime1; }

}  // namespace

uint64_t checksum(std::span<const std::byte> bytes) {
  Checksum sum;
  return sum.value(sum.add(bytes));
}

Checksum::Checksum() : lanes_{kPrime1 + kPrime2, kPrime2, 0, -kPrime1} {}

std::span<const std::byte> Checksum::add(std::span<const std::byte> bytes) {
  length_ += bytes.size() / 32 * 32;
  // Local copies stay in registers. Members would not, because they might alias the bytes.
  auto [first, second, third, fourth] = lanes_;
  while (bytes.size() >= 32) {
    first = mix(first, take<uint64_t>(bytes));
    second = mix(second, take<uint64_t>(bytes));
    third = mix(third, take<uint64_t>(bytes));
    fourth = mix(fourth, take<uint64_t>(bytes));
  }
  lanes_ = {first, second, third, fourth};
  return bytes;
}

uint64_t Checksum::value(std::span<const std::byte> bytes) const {
  uint64_t hash = kPrime5;
  if (length_ > 0) {
    hash = std::rotl(lanes_[0], 1) + std::rotl(lanes_[1], 7) + std::rotl(lanes_[2], 12) + std::rotl(lanes_[3], 18);
    for (const uint64_t lane : lanes_) hash = (hash ^ mix(0, lane)) * kPrime1 + kPrime4;
  }
  hash += length_ + bytes.size();
  while (bytes.size() >= 8) hash = std::rotl(hash ^ mix(0, take<uint64_t>(bytes)), 27) * kPrime1 + kPrime4;
  if (bytes.size() >= 4) hash = std::rotl(hash ^ (take<uint32_t>(bytes) * kPrime1), 23) * kPrime2 + kPrime3;
  while (!bytes.empty()) hash = std::rotl(hash ^ (take<uint8_t>(bytes) * kPrime5), 11) * kPrime1;
  hash = (hash ^ (hash >> 33)) * kPrime2;
  hash = (hash ^ (hash >> 29)) * kPrime3;
  return hash ^ (hash >> 32);
}

}  // namespace dragonet
