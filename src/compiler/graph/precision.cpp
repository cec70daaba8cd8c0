#include "compiler/graph/precision.h"
#include "compiler/graph/spill.h"

namespace dragonet {
namespace {

struct NamedPrecision {
  std::string_view name;
  Precision precision;
};

using enum Activations;
constexpr NamedPrecision kPrecisions[] = {
    {"fp32", {kFp32}},
    {"fp16", {kFp16}},
    {"hybrid", {kFp16, 0, false, true}},
    {"int8", {kInt8, 8}},
    {"w8a8", {kInt8, 8}},
    {"w8a16", {kInt16, 8}},
    {"w4a16", {kInt16, 4, true}},
    {"w4a16-channel", {kInt16, 4}},
    {"w4a8", {kInt8, 4, true}},
    {"w4a8-channel", {kInt8, 4}},
};

}  // namespace

Result<Precision> Precision::parse(std::string_view name) {
  for (const NamedPrecision& known : kPrecisions) {
    if (equal_ignoring_case(known.name, name)) return known.precision;
  }
  return invalid("the precision '", name, "' is unknown; use one of ",
                 join(kPrecisions, ", ", [](const NamedPrecision& known) { return known.name; }));
}

std::string_view Precision::name() const {
  return std::ranges::find(kPrecisions, *this, &NamedPrecision::precision)->name;
}

Result<Tensor> QuantizedWeight::real() const {
  DGN_LET(Tensor result, Tensor::allocate({DType::kFloat32, values.type.shape}));
  const int8_t* from = values.view().as<int8_t>();
  auto* to = result.view().as<float>();
  for (int64_t row = 0, length = depth(); row < rows(); ++row) {
    for (int64_t i = row * length; i < (row + 1) * length; ++i)
      to[i] = static_cast<float>(from[i] * multiplier(i)) * scales[row];
  }
  release_pages(values.bytes);
  return result;
}

Result<Tensor> QuantizedWeight::shifted(const Tensor& bias) const {
  DGN_LET(Tensor result, Tensor::allocate(bias.type));
  for (int64_t row = 0; row < rows(); ++row) result.view().set(row, bias.view().get(row) + bias_shifts[row]);
  return result;
}

QuantizedWeight QuantizedWeight::first_rows(int64_t count) const {
  QuantizedWeight part = *this;
  part.values.type.shape[0] = count;
  part.values.bytes = values.bytes.slice(0, part.values.type.bytes());
  part.scales.resize(count);
  part.multipliers.resize(multipliers.size() / rows() * count);
  part.bias_shifts.resize(count);
  return part;
}

std::string Quantization::name() const {
  if (half) return "fp16";
  int64_t bits = output.bits;
  for (const Encoding& encoding : inputs) bits = std::max(bits, encoding.bits);
  if (!weight) return cat("int", bits);
  // A node with a weight and no encodings is an embedding lookup, or quantizes its input to 8 bits at run time.
  return std::string(Precision{bits <= 8 ? kInt8 : kInt16, weight->bits, !weight->multipliers.empty()}.name());
}

}  // namespace dragonet
