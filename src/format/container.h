// The outer layer of a .dgn file: a tree and the constants that it refers to by number, with checksums.
#pragma once

#include <array>
#include <vector>

#include "base/bytes.h"
#include "base/tree.h"

namespace dragonet {

inline constexpr uint32_t kFormatVersion = 2;
// The high bit and the line ends expose a transfer in text mode.
inline constexpr std::array<char, 8> kProgramMagic = {'\x89', 'D', 'G', 'N', '\r', '\n', '\x1a', '\n'};

using ConstantId = int32_t;

struct Container {
  Tree description;
  std::vector<Bytes> constants;
  uint32_t version = kFormatVersion;
};

// It lets go of each constant once that is copied.
Result<Bytes> write_container(Container container);
// The constants point into `file`, or into a copy if that is not aligned as loads need.
Result<Container> read_container(const Bytes& file, bool verify_constants = true);
// What that does with `verify_constants`, for a file that it has read without. With `keep`, it also fetches them.
Status verify_constants_of(const Bytes& file, bool keep);

// The constant numbered `id`, fetched, or an error if there is none.
Result<Bytes> constant_at(std::span<const Bytes> constants, int64_t id);

}  // namespace dragonet
