// Resizing in two passes, one along each axis, with 8-bit samples between them.
//
// A pass always combines whole rows, since that vectorizes. To resize along the rows, the samples are transposed first.
// A rotation then only changes which transpositions are needed, and a flip is a negative stride.
#include <algorithm>
#include <cstring>

#include "media/image/image.h"
#include "media/image/limits.h"
#include "media/image/vectorized.h"

namespace dragonet::image {
namespace {

// The first pass works on strips of this many lines. A strip is a cache line wide, and its accumulators fill half of
// NEON's registers.
constexpr int64_t kStrip = 64;

struct ByteRows {
  uint8_t* data;
  int64_t stride;

  uint8_t* operator[](int64_t row) const { return data + row * stride; }
  ByteRows from(int64_t row, int64_t column) const { return {(*this)[row] + column, stride}; }
};

// Interleaving the two halves of 16x16 bytes rotates each byte's address by a bit, so four rounds transpose them.
void transpose_block(ByteRows from, ByteRows to) {
  uint8_t blocks[2][256];
  for (int64_t row = 0; row < 16; ++row) std::memcpy(blocks[0] + 16 * row, from[row], 16);
  const auto interleave = [](const uint8_t* __restrict halves, uint8_t* __restrict mixed) {
    for (int64_t i = 0; i < 128; ++i) {
      mixed[2 * i] = halves[i];
      mixed[2 * i + 1] = halves[128 + i];
    }
  };
  for (int round = 0; round < 2; ++round) {
    interleave(blocks[0], blocks[1]);
    interleave(blocks[1], blocks[0]);
  }
  for (int64_t row = 0; row < 16; ++row) std::memcpy(to[row], blocks[0] + 16 * row, 16);
}

void transpose_bytes(ByteRows from, int64_t rows, int64_t columns, ByteRows to) {
  if (rows < 16 || columns < 16) {
    for (int64_t i = 0; i < rows * columns; ++i) to[i % columns][i / columns] = from[i / columns][i % columns];
    return;
  }
  // The last block of each axis overlaps the one before it.
  for (int64_t row = 0; row < rows; row += 16) {
    for (int64_t column = 0; column < columns; column += 16) {
      const int64_t y = std::min(row, rows - 16), x = std::min(column, columns - 16);
      transpose_block(from.from(y, x), to.from(x, y));
    }
  }
}

// One upright axis of the result, and where its samples are stored.
struct Axis {
  Weights weights;
  bool is_reversed = false;
  Range stored;  // The inputs, counted along the stored axis.

  static Result<Axis> of(int64_t from, int64_t to, Range outputs, bool is_reversed, Resampling resampling,
                         const MemoryBudget& memory) {
    DGN_LET(const Weights weights, Weights::of(from, to, outputs, resampling, memory));
    const Range inputs = weights.inputs();
    return Axis{weights, is_reversed, is_reversed ? Range{from - inputs.end, from - inputs.begin} : inputs};
  }

  // `from` has a row for each input in `stored`, and `to` receives a row for each output.
  void filter(ByteRows from, int64_t width, ByteRows to) const {
    if (is_reversed) from = {from[stored.size() - 1], -from.stride};
    const int64_t origin = weights.inputs().begin;
    const int bits = weights.bits();
    const auto sum_rows = [&](const Weights::Taps& taps, int64_t x, int64_t count, uint8_t* __restrict result) {
      int32_t sums[kStrip];
      std::fill_n(sums, count, (1 << bits) >> 1);
      for (int64_t tap = 0; tap < taps.count; ++tap) {
        const uint8_t* row = from[taps.first - origin + tap] + x;
        const int32_t weight = taps.weights[tap];
        for (int64_t i = 0; i < count; ++i) sums[i] += row[i] * weight;
      }
      for (int64_t i = 0; i < count; ++i) result[i] = static_cast<uint8_t>(std::min(std::max(sums[i] >> bits, 0), 255));
    };
    vectorized([&] {
      for (int64_t output = 0; output < weights.outputs(); ++output) {
        const Weights::Taps taps = weights.taps(output);
        int64_t x = 0;
        for (; x + kStrip <= width; x += kStrip) sum_rows(taps, x, kStrip, to[output] + x);
        if (x < width) sum_rows(taps, x, width - x, to[output] + x);
      }
    });
  }
};

// Resizes along `first`. For each channel, the result has a row of first's outputs for each stored input of `second`.
Result<Buffer> first_pass(const ColourReader& reader, const Axis& first, const Axis& second, bool is_along_stored_x,
                          int channels, const MemoryBudget& memory) {
  const int64_t inputs = first.stored.size(), outputs = first.weights.outputs(), lines = second.stored.size();
  const int64_t widest = std::min(kStrip, lines);
  DGN_LET(Buffer result, memory.allocate(channels * lines * outputs));
  DGN_LET(const Buffer scratch, memory.allocate((4 * inputs + outputs) * widest));
  auto* planes = scratch.as<uint8_t>();
  for (int64_t line = 0; line < lines; line += kStrip) {
    const int64_t count = std::min(kStrip, lines - line), start = second.stored.begin + line;
    const ByteRows turned{planes + 3 * inputs * widest, count}, filtered{planes + 4 * inputs * widest, count};
    reader.read(is_along_stored_x ? Window{first.stored.begin, start, {inputs, count}}
                                  : Window{start, first.stored.begin, {count, inputs}},
                channels == 1, planes);
    for (int c = 0; c < channels; ++c) {
      uint8_t* plane = planes + c * inputs * count;
      if (is_along_stored_x) transpose_bytes({plane, inputs}, count, inputs, turned);
      first.filter(is_along_stored_x ? turned : ByteRows{plane, count}, count, filtered);
      transpose_bytes(filtered, outputs, count, {result.as<uint8_t>() + (c * lines + line) * outputs, outputs});
    }
  }
  return result;
}

// The order of the passes changes the rounding. Pillow 13 resizes the height first if it shrinks much more than the
// width.
bool begins_with_height(Size from, Size to, Rounding rounding) {
  return rounding == Rounding::kPillow && from.height - to.height > std::max<int64_t>(2 * (from.width - to.width), 0);
}

Range overlap(int64_t start, int64_t length, int64_t side) {
  return {std::max<int64_t>(start, 0), std::min(start + length, side)};
}

}  // namespace

Result<Image> resize(const Frame& frame, const Resize& how, const MemoryBudget& memory) {
  DGN_LET(const ColourReader reader, ColourReader::of(frame));
  DGN_TRY(check_size(how.window.size, "the resized photo"));
  const Size from = frame.upright_size(), to = how.size;
  // torchvision's rounding takes time even for pixels outside the window, so its limit is lower.
  const int64_t longest = how.resampling.rounding == Rounding::kPillow ? kMaxImagePixels : kMaxImageSide;
  DGN_REQUIRE(std::min(to.width, to.height) > 0 && std::max(to.width, to.height) <= longest, "a photo of ", from,
              " would be resized to ", to, "; crop it to a less extreme shape");
  Image image{how.window.size, how.channels};
  const int64_t area = image.size.width * image.size.height;
  DGN_LET(image.pixels, memory.allocate(image.channels * area));
  for (int c = 0; c < image.channels; ++c) std::memset(image.plane(c), how.fill[c], area);
  const Range columns = overlap(how.window.x, image.size.width, to.width);
  const Range rows = overlap(how.window.y, image.size.height, to.height);
  if (columns.size() <= 0 || rows.size() <= 0) return image;

  DGN_LET(const Axis x, Axis::of(from.width, to.width, columns, frame.reverses_x(), how.resampling, memory));
  DGN_LET(const Axis y, Axis::of(from.height, to.height, rows, frame.reverses_y(), how.resampling, memory));
  const bool height_first = begins_with_height(from, to, how.resampling.rounding);
  const Axis &first = height_first ? y : x, &second = height_first ? x : y;
  DGN_LET(const Buffer halfway,
          first_pass(reader, first, second, frame.is_sideways() == height_first, image.channels, memory));
  DGN_LET(const Buffer turned, memory.allocate(height_first ? columns.size() * rows.size() : 0));
  const int64_t width = first.weights.outputs();
  for (int c = 0; c < image.channels; ++c) {
    const ByteRows source{halfway.as<uint8_t>() + c * second.stored.size() * width, width};
    const ByteRows target =
        ByteRows{image.plane(c), image.size.width}.from(rows.begin - how.window.y, columns.begin - how.window.x);
    second.filter(source, width, height_first ? ByteRows{turned.as<uint8_t>(), width} : target);
    if (height_first) transpose_bytes({turned.as<uint8_t>(), width}, columns.size(), rows.size(), target);
  }
  return image;
}

}  // namespace dragonet::image
