#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace dragonet {

// XXH64 with seed 0: it runs at memory speed with no special instructions.
uint64_t checksum(std::span<const std::byte> bytes);

// Computes the same checksum incrementally.
class Checksum {
 public:
  Checksum();

  // Consumes whole 32-byte stripes, and returns the bytes that are left over.
  std::span<const std::byte> add(std::span<const std::byte> bytes);
  // Returns the checksum of everything added, followed by `bytes`, which must be shorter than a stripe.
  uint64_t value(std::span<const std::byte> bytes = {}) const;

 private:
  std::array<uint64_t, 4> lanes_;
  uint64_t length_ = 0;
};

}  // namespace dragonet
