// The outer layer of a .dgn file: a tree and the constants that it refers to by number, with checksums.
#pragma once

#include <array>
#include <vector>

#include "base/bytes.h"
#include "base/tree.h"

namespace dragonet {

inline constexpr uint32_t kFormatVersion = 2;
// The high bit and the line endings reveal a file that was transferred in text mode.
inline constexpr std::array<char, 8> kProgramMagic = {'\x89', 'D', 'G', 'N', '\r', '\n', '\x1a', '\n'};

// The header holds the checksum of every section, so these first bytes identify the whole file.
inline constexpr int64_t kProgramHeaderBytes = 128;

using ConstantId = int32_t;

struct Container {
  Tree description;
  std::vector<Bytes> constants;
  uint32_t version = kFormatVersion;
};

// Releases each constant as soon as it has been copied, to limit peak memory.
Result<Bytes> write_container(Container container);
// The constants point into `file`, or into a copy if `file` is not aligned well enough for vector loads.
Result<Container> read_container(const Bytes& file, bool verify_constants = true);
// Verifies the constants' checksum of a file that was read without `verify_constants`. With `keep`, it also fetches
// them.
Status verify_constants_of(const Bytes& file, bool keep);

// Fetches and returns the constant numbered `id`. Fails if there is no such constant.
Result<Bytes> constant_at(std::span<const Bytes> constants, int64_t id);

}  // namespace dragonet
