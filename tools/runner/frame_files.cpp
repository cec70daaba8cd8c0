#include "frame_files.h"

#include <charconv>
#include <cmath>

#include "array_files.h"
#include "base/file.h"
#include "base/record.h"
#include "file_formats.h"
#include "media/image/preparation.h"
#include "report.h"

namespace dragonet::runner {
namespace {

constexpr std::string_view kPnmSpaces = " \t\r\n\v\f";

// A frame, and the memory that its planes point to.
struct StoredFrame {
  image::Frame frame;
  Bytes memory;
};

std::string_view content_of(const Bytes& file) {
  return {reinterpret_cast<const char*>(file.data()), static_cast<size_t>(file.size())};
}

StoredFrame frame_over(const Bytes& pixels, image::PixelFormat format, image::Size size) {
  return {{format, size, {image::Plane{reinterpret_cast<const uint8_t*>(pixels.data()), pixels.size()}}}, pixels};
}

bool is_pnm(std::string_view content) {
  return (content.starts_with("P5") || content.starts_with("P6")) && content.size() > 2 &&
         (kPnmSpaces.find(content[2]) != std::string_view::npos || content[2] == '#');
}

// Takes the header's next number from the front of `text`, with the spaces and comments before it.
Result<int64_t> take_pnm_number(std::string_view& text) {
  while (!text.empty() && (text[0] == '#' || kPnmSpaces.find(text[0]) != std::string_view::npos))
    text.remove_prefix(text[0] == '#' ? std::min(text.find_first_of("\r\n"), text.size()) : 1);
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  text.remove_prefix(end - text.data());
  DGN_REQUIRE(error == std::errc() && !text.empty(), "its header is cut short or damaged");
  return number;
}

Result<StoredFrame> parse_pnm(const Bytes& file) {
  std::string_view text = content_of(file).substr(2);
  image::Size size;
  DGN_LET(size.width, take_pnm_number(text));
  DGN_LET(size.height, take_pnm_number(text));
  DGN_LET(const int64_t white, take_pnm_number(text));
  DGN_TRY(image::check_size(size, "it"));
  DGN_REQUIRE(white > 0 && white < 65536, "its greatest value must be from 1 to 65535, not ", white);
  DGN_REQUIRE(kPnmSpaces.find(text[0]) != std::string_view::npos, "its header is damaged");
  text.remove_prefix(1);
  const bool is_grey = content_of(file)[1] == '5';
  const int64_t samples = size.width * size.height * (is_grey ? 1 : 3), sample_bytes = white > 255 ? 2 : 1;
  DGN_REQUIRE(std::ssize(text) >= samples * sample_bytes, "it is truncated: it has ", text.size(), " of the ",
              samples * sample_bytes, " bytes of its pixels");
  const auto format = is_grey ? image::PixelFormat::kGrey : image::PixelFormat::kRgb;
  const Bytes stored = file.slice(file.size() - std::ssize(text), samples * sample_bytes);
  if (white == 255) return frame_over(stored, format, size);
  DGN_LET(const Buffer scaled, Buffer::allocate(samples));
  const auto* bytes = reinterpret_cast<const uint8_t*>(stored.data());
  for (int64_t i = 0; i < samples; ++i) {
    const int64_t sample = sample_bytes == 1 ? bytes[i] : bytes[2 * i] * 256 + bytes[2 * i + 1];
    const double share = static_cast<double>(std::min(sample, white)) / static_cast<double>(white);
    // This matches `dragonet run`, which gets 16-bit grey from Pillow and rounds it down to 8 bits.
    const int64_t level = is_grey && sample_bytes == 2 ? std::lrint(share * 65535) / 257 : std::lrint(share * 255);
    scaled.as<uint8_t>()[i] = static_cast<uint8_t>(level);
  }
  return frame_over(scaled.bytes(), format, size);
}

Result<StoredFrame> frame_in_array(const Tensor& array) {
  const Shape& shape = array.type.shape;
  const int64_t channels = shape.size() == 2 ? 1 : shape.size() == 3 ? shape[2] : 0;
  DGN_REQUIRE(array.type.dtype == DType::kUInt8 && (channels == 1 || channels == 3 || channels == 4),
              "a photo must be uint8 of [height, width] or [height, width, 1, 3 or 4], not ", array.type);
  using enum image::PixelFormat;
  return frame_over(array.bytes, channels == 1 ? kGrey : channels == 3 ? kRgb : kRgba, {shape[1], shape[0]});
}

template <class T>
Status read_frame_option(const Arguments& arguments, const std::string& name, T& value) {
  const Status status = arguments.has(name) ? from_tree(arguments.text(name), value) : Status();
  return status.ok() ? status : status.error().within(name);
}

// Reads raw pixels whose format and size --frame gives, as in nv21:1920x1080.
Result<StoredFrame> bare_frame(const Bytes& file, const Arguments& arguments) {
  const std::string given = arguments.text("--frame");
  const size_t colon = given.find(':');
  const std::vector<std::string> sides = split(colon == std::string::npos ? "" : given.substr(colon + 1), "x");
  const auto read_side = [](const std::string& text, int64_t& side) {
    return std::from_chars(text.data(), text.data() + text.size(), side).ptr == text.data() + text.size();
  };
  image::Size size;
  DGN_REQUIRE(sides.size() == 2 && read_side(sides[0], size.width) && read_side(sides[1], size.height),
              "--frame takes a format and a size, such as nv21:1920x1080, not '", given, "'");
  const auto format = parse<image::PixelFormat>(given.substr(0, colon));
  if (!format.ok()) return format.error().within("--frame");
  DGN_REQUIRE(*format != image::PixelFormat::kYuv420 && *format != image::PixelFormat::kRgbPlanes,
              "--frame takes a format that is in one buffer, such as rgb, nv21 or i420");
  StoredFrame stored = frame_over(file, *format, size);
  DGN_LET(stored.frame.planes[0].row_stride, arguments.integer("--row-stride", 0));
  DGN_TRY(read_frame_option(arguments, "--yuv-matrix", stored.frame.matrix));
  DGN_TRY(read_frame_option(arguments, "--yuv-range", stored.frame.range));
  // A file with bytes to spare has another size or stride than was given, and would give a sheared picture.
  DGN_LET(const image::Samples samples, image::Samples::of(stored.frame));
  const int64_t rows = samples.is_yuv ? (size.height + 1) / 2 : size.height;
  const image::Plane& last = samples.planes[samples.is_yuv ? 2 : 0];
  DGN_REQUIRE(last.bytes <= rows * last.row_stride, "it has ", file.size(), " bytes, which is more than one frame of ",
              given, "; check that, and --row-stride");
  return stored;
}

Result<Tensor> prepared(image::Frame frame, const schema::Port& port, const Program& program,
                        const Arguments& arguments) {
  DGN_LET(const int64_t rotation, arguments.integer("--rotation", 0, 0));
  DGN_REQUIRE(rotation < 360, "--rotation must be 0, 90, 180 or 270");
  frame.rotation = static_cast<int>(rotation);
  const std::string mirrored = arguments.has("--mirrored") ? arguments.text("--mirrored") : "false";
  DGN_REQUIRE(mirrored == "true" || mirrored == "false", "--mirrored must be true or false, not '", mirrored, "'");
  frame.mirrored = mirrored == "true";
  DGN_LET(const auto preparation, image::Preparation::from_metadata(program.file().program.metadata));
  DGN_LET(const auto plan, image::FramePlan::of(preparation, port, frame));
  if (preparation.is_assumed) warn(image::kAssumedPreparation);
  DGN_LET(const Buffer memory, program.memory().allocate(plan.type().bytes()));
  DGN_TRY(plan.write(memory.data(), program.memory()));
  return Tensor{plan.type(), memory.bytes()};
}

template <class T>
Result<T> naming_file(const Result<T>& result, const std::string& path) {
  return result.ok() ? result : result.error().within(cat("cannot read ", path));
}

}  // namespace

Result<image::Image> read_photo(const std::string& path) {
  DGN_LET(const Bytes file, naming_file(read_file(path), path));
  const auto read = [&]() -> Result<image::Image> {
    DGN_REQUIRE(
        is_pnm(content_of(file)) || is_npy(content_of(file)),
        "only binary PPM, PGM and .npy photos can be read here; convert it, as with `magick photo.jpg photo.ppm`");
    StoredFrame stored;
    if (is_pnm(content_of(file))) {
      DGN_LET(stored, parse_pnm(file));
    } else {
      DGN_LET(const Tensor array, parse_array(file, {.type = {DType::kUInt8}}, path));
      DGN_LET(stored, frame_in_array(array));
    }
    return image::upright_copy(stored.frame, MemoryBudget());
  };
  return naming_file(read(), path);
}

Result<Tensor> read_input(const std::string& path, const schema::Port& port, const Program& program,
                          const Arguments& arguments) {
  DGN_LET(const Bytes file, naming_file(read_file(path), path));
  const auto read = [&]() -> Result<Tensor> {
    const std::string_view content = content_of(file);
    const bool is_bare_frame = arguments.has("--frame") && !is_npy(content);
    // A tensor's bare bytes may begin as a PPM file does, by chance.
    const bool is_photo = port.type.rank() >= 3 && is_pnm(content) && !recognised_format(path, content).empty();
    if (!is_bare_frame && !is_photo) {
      if (port.type.rank() >= 3 &&
          (arguments.has("--frame") || arguments.has("--rotation") || arguments.has("--mirrored")))
        warn(cat(path, " is read as a tensor, so it is not turned, resized or normalised"));
      return parse_array(file, port, path);
    }
    DGN_LET(const StoredFrame stored, is_bare_frame ? bare_frame(file, arguments) : parse_pnm(file));
    return prepared(stored.frame, port, program, arguments);
  };
  return naming_file(read(), path);
}

}  // namespace dragonet::runner
