#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace dragonet {

// XXH64 with seed 0: it runs at memory speed with no special instructions.
uint64_t checksum(std::span<const std::byte> bytes);

}  // namespace dragonet
