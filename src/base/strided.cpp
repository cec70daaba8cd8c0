#include "base/strided.h"

#include <cstring>

namespace dragonet {
namespace {

template <int64_t kBytes>
void copy_rows(Walk<2> walk, const std::byte* from, std::byte* to) {
  const auto row = walk.take_row();
  for (int64_t remaining = walk.count(); remaining > 0; --remaining, walk.next()) {
    const std::byte* source = from + walk[0] * kBytes;
    std::byte* target = to + walk[1] * kBytes;
    if (row.step[0] == 1 && row.step[1] == 1) {
      std::memmove(target, source, row.length * kBytes);
      continue;
    }
    for (int64_t i = 0; i < row.length; ++i) {
      std::memmove(target + i * row.step[1] * kBytes, source + i * row.step[0] * kBytes, kBytes);
    }
  }
}

}  // namespace

void copy_strided(const Shape& shape, int64_t element_bytes, const std::byte* from, const Dims& from_strides,
                  std::byte* to, const Dims& to_strides) {
  if (shape.contains(0)) return;
  const Walk<2> walk(shape, {from_strides, to_strides});
  switch (element_bytes) {
    case 1: return copy_rows<1>(walk, from, to);
    case 2: return copy_rows<2>(walk, from, to);
    case 4: return copy_rows<4>(walk, from, to);
    default: return copy_rows<8>(walk, from, to);
  }
}

}  // namespace dragonet
