// The binary encoding of a Tree, as docs/format.md describes it.
#pragma once

#include <span>
#include <string>

#include "base/limits.h"
#include "base/result.h"
#include "base/tree.h"

namespace dragonet {

std::string encode(const Tree& tree);
// Decodes the tree at the start of `bytes`; only zeros may follow it.
Result<Tree> decode(std::span<const std::byte> bytes);

}  // namespace dragonet
