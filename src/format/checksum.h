#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace dragonet {

// XXH64 with seed 0: it runs at memory speed with no special instructions.
uint64_t checksum(std::span<const std::byte> bytes);

// The same, of bytes that come in parts.
class Checksum {
 public:
  Checksum();

  // Takes the whole stripes of 32 bytes, and returns the rest.
  std::span<const std::byte> add(std::span<const std::byte> bytes);
  // Of what was added, and then `bytes`, which are less than a stripe.
  uint64_t value(std::span<const std::byte> bytes = {}) const;

 private:
  std::array<uint64_t, 4> lanes_;
  uint64_t length_ = 0;
};

}  // namespace dragonet
