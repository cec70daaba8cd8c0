#include "array_files.h"

#include <charconv>
#include <cmath>
#include <cstring>

#include "base/file.h"
#include "base/strided.h"
#include "file_formats.h"

namespace dragonet::runner {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
// These are NumPy's type strings, in the order of DType.
constexpr std::array<std::string_view, kDTypeNames.size()> kCodes = {"f4", "f2", "",   "f8", "b1", "i1",
                                                                     "u1", "i2", "i4", "i8", "u2"};

struct Header {
  TensorType type;
  bool is_big_endian = false, is_fortran = false;
};

// The header is a Python dict, such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t at = header.find(key);
  const size_t value = at == std::string_view::npos ? at : header.find_first_not_of("'\": ", at + key.size());
  return value == std::string_view::npos ? "" : header.substr(value);
}

Result<Shape> parse_shape(std::string_view text) {
  DGN_REQUIRE(text.starts_with('(') && text.find(')') != std::string_view::npos, "its header has no shape");
  text = text.substr(0, text.find(')'));
  Shape shape;
  for (size_t at = 0; (at = text.find_first_not_of("(, L", at)) != std::string_view::npos;) {
    int64_t size = 0;
    const auto [end, error] = std::from_chars(text.data() + at, text.data() + text.size(), size);
    DGN_REQUIRE(error == std::errc() && shape.size() < kMaxRank, "its shape is malformed, or has over 8 axes");
    shape.push_back(size);
    at = end - text.data();
  }
  return shape;
}

Result<Header> parse_header(std::string_view text) {
  const std::string_view kind = value_of(text, "descr");
  const std::string_view code = kind.substr(0, kind.find_first_of("'\""));
  const auto* found = code.size() == 3 ? std::ranges::find(kCodes, code.substr(1)) : kCodes.end();
  DGN_REQUIRE(found != kCodes.end(), "its dtype '", code, "' is not one that a program takes; convert it with astype");
  Header header{{static_cast<DType>(found - kCodes.begin())},
                code[0] == '>',
                value_of(text, "fortran_order").starts_with("True")};
  DGN_LET(header.type.shape, parse_shape(value_of(text, "shape")));
  DGN_TRY(header.type.validate());
  return header;
}

Result<Tensor> parse_npy(std::string_view file) {
  constexpr size_t kLengthAt = 8;
  const size_t length_bytes = file.size() > kLengthAt && file[kMagic.size()] == 1 ? 2 : 4;
  const size_t start = kLengthAt + length_bytes;
  uint32_t length = 0;
  if (file.size() >= start) std::memcpy(&length, file.data() + kLengthAt, length_bytes);
  DGN_REQUIRE(file.size() >= start + length, "it is truncated inside its header");
  DGN_LET(const Header header, parse_header(file.substr(start, length)));
  const std::string_view data = file.substr(start + length);
  DGN_REQUIRE(std::ssize(data) >= header.type.bytes(), "it is truncated: it has ", data.size(), " of the ",
              header.type.bytes(), " bytes of ", header.type);
  DGN_LET(Tensor tensor, Tensor::allocate(header.type));
  const Shape& shape = header.type.shape;
  Dims strides = dense_strides(shape);
  for (int axis = 0; axis < shape.size() && header.is_fortran; ++axis) strides[axis] = shape.slice(0, axis).product();
  DGN_LET(const Bytes stored, Bytes(data.data(), header.type.bytes(), nullptr).aligned_to(8));
  const int64_t size = size_of(header.type.dtype);
  std::byte* own = tensor.view().data;
  if (shape.product() > 0) copy_strided(shape, size, stored.data(), strides, own, dense_strides(shape));
  for (int64_t at = 0; at < stored.size() && header.is_big_endian; at += size) std::reverse(own + at, own + at + size);
  return tensor;
}

Result<Tensor> in_dtype(const Tensor& given, DType dtype) {
  if (given.type.dtype == dtype || is_float(given.type.dtype) != is_float(dtype)) return given;
  DGN_LET(Tensor converted, Tensor::allocate({dtype, given.type.shape}));
  convert(given.view(), converted.view());
  const TensorView from = given.view();
  const TensorView to = converted.view();
  for (int64_t i = 0; i < given.type.elements(); ++i) {
    const bool fits =
        is_float(dtype) ? std::isinf(to.get(i)) == std::isinf(from.get(i)) : to.get_integer(i) == from.get_integer(i);
    DGN_REQUIRE(fits, "its value ", is_float(dtype) ? cat(from.get(i)) : cat(from.get_integer(i)), " does not fit ",
                dtype);
  }
  return converted;
}

// Returns the port's type for a file of this size. If exactly one axis varies, the size determines its length.
TensorType type_filling(const schema::Port& port, int64_t bytes) {
  TensorType type = port.type;
  if (port.extents.size() != 1 || type.bytes() == 0) return type;
  int64_t& size = type.shape[port.extents[0].axis];
  size = bytes / (type.bytes() / size);
  return type;
}

}  // namespace

bool is_npy(std::string_view content) { return content.starts_with(kMagic); }

Result<Tensor> parse_array(const Bytes& file, const schema::Port& port, const std::string& path) {
  const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
  if (!is_npy(text)) {
    DGN_REQUIRE(!path.ends_with(".npy") && !path.ends_with(".npz"), "it is not one array from numpy.save");
    const std::string format = recognised_format(path, text);
    DGN_REQUIRE(format.empty(), "it is ", format,
                ", and not a tensor's bare bytes; decode it and write it with numpy.save",
                format.ends_with("photo") ? ", or use `dragonet run --device`" : "");
    const TensorType type = type_filling(port, file.size());
    DGN_REQUIRE(
        file.size() == type.bytes(), "it is not a .npy file, and has ", file.size(), " bytes where the input '",
        port.name, "', ", port.type, ", takes ", port.type.bytes(),
        port.extents.empty() ? "; for a photo, use `dragonet run --device`" : "; for another shape, give a .npy file");
    return Tensor{type, file};
  }
  DGN_LET(Tensor tensor, parse_npy(text));
  const Shape& wanted = port.type.shape;
  if (!wanted.empty() && wanted[0] == 1 && tensor.type.shape == wanted.slice(1, wanted.size()))
    tensor.type.shape = wanted;
  return in_dtype(tensor, port.type.dtype);
}

Result<Tensor> read_array(const std::string& path, const schema::Port& port) {
  const Result<Bytes> file = read_file(path);
  const Result<Tensor> tensor = file.ok() ? parse_array(*file, port, path) : file.error();
  return tensor.ok() ? tensor : tensor.error().within(cat("cannot read ", path));
}

Status write_bytes(const std::string& path, std::span<const std::byte> bytes) {
  const Status status = replace_file(path, bytes);
  return status.ok() ? status : status.error().within(cat("cannot write ", path));
}

Status write_npy(const std::string& path, const TensorView& tensor) {
  const DType dtype = tensor.type.dtype == DType::kBFloat16 ? DType::kFloat32 : tensor.type.dtype;
  const TensorType type{dtype, tensor.shape()};
  std::string header =
      cat("{'descr': '", size_of(dtype) == 1 ? "|" : "<", kCodes[static_cast<size_t>(dtype)],
          "', 'fortran_order': False, 'shape': (", join(type.shape), type.rank() == 1 ? "," : "", "), }");
  // The magic, the version 1.0 and the header's length come first.
  constexpr int64_t kBefore = 10;
  header.resize(round_up(kBefore + std::ssize(header) + 1, kAlignment) - kBefore - 1, ' ');
  header += '\n';
  header =
      cat(kMagic, std::string{1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8U)}, header);
  DGN_LET(const Buffer file, Buffer::allocate(std::ssize(header) + type.bytes()));
  std::ranges::copy(header, file.as<char>());
  convert(tensor, {type, file.data() + header.size()});
  return write_bytes(path, file.bytes().span());
}

}  // namespace dragonet::runner
