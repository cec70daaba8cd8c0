#include "backends/qnn/compile/writer.h"

#include <bit>
#include <cmath>
#include <set>

#include "backends/qnn/run/narrowing.h"
#include "base/half.h"
#include "compiler/graph/value_ranges.h"

namespace dragonet::qnn {
namespace {

Shape with_an_axis(const Shape& shape) { return shape.empty() ? Shape{1} : shape; }

const std::set<std::string_view> kEncodingPreservingTypes = {
    "Concat",       "ElementWiseSelect", "Gather",
    "Pad",          "PoolMax2d",         "ReduceMax",
    "ReduceMin",    "Reshape",           "ResizeNearestNeighbor",
    "ScatterNd",    "SpaceToDepth",      "SpaceToBatch",
    "BatchToSpace", "StridedSlice",      "Tile",
    "Transpose"};

std::string key_of(const Encoding& encoding) {
  return cat(encoding.bits, " ", std::bit_cast<int64_t>(encoding.scale), " ", encoding.zero);
}

}  // namespace

bool exceeds_fp16(const TensorView& tensor) {
  if (!is_float(tensor.type.dtype)) return false;
  for (int64_t i = 0, count = tensor.type.elements(); i < count; ++i) {
    if (!(std::fabs(tensor.get(i)) < kHalfMax)) return true;
  }
  return false;
}

Ref Writer::refuse(const std::string& reason, const Shape& shape) {
  if (!error_) error_ = fail(ErrorCode::kBackend, reason);
  return {Element::kFloat16, shape};
}

void Writer::fail_run_if(const Ref& condition, const std::string& message) {
  conditions_.push_back(condition);
  spec_.failures.push_back(cat(origin_, ": ", message));
}

bool Writer::limit_input(const Ref& x, int64_t end, const std::string& message) {
  const auto input = std::ranges::find(spec_.inputs, x.tensor);
  if (input == spec_.inputs.end()) return false;
  spec_.limits.push_back({static_cast<int32_t>(input - spec_.inputs.begin()), end, cat(origin_, ": ", message)});
  return true;
}

void Writer::start_node(std::string origin, const Quantization* quantization, bool precise) {
  origin_ = std::move(origin);
  quantization_ = quantization;
  is_precise_ = precise;
  has_computed_ = false;
}

void Writer::end_node(Source source) {
  source.end = static_cast<int32_t>(spec_.operators.size());
  if (source.end > (spec_.sources.empty() ? 0 : spec_.sources.back().end)) spec_.sources.push_back(std::move(source));
}

Result<GraphSpec> Writer::finish() {
  spec_.optimization = tactics().optimize_most ? 3 : 2;
  for (const Ref& condition : conditions_) output(condition);
  if (error_) return *error_;
  return std::move(spec_);
}

TensorIndex Writer::add_tensor(Element element, const Shape& shape, const Encoding& encoding, ConstantId constant) {
  if (dialect_.stores_fp32 && element == Element::kFloat16) element = Element::kFloat32;
  const TensorSpec& tensor = spec_.tensors.emplace_back(TensorSpec{element, with_an_axis(shape), constant, encoding});
  if (shape.size() > kMaxNpuRank) refuse(cat("it needs ", shape.size(), " axes, and the NPU takes ", kMaxNpuRank));
  if (tensor.bytes() == 0) refuse("the NPU takes no empty tensors");
  if (tensor.bytes() > INT32_MAX) refuse("the NPU takes no tensor of 2 GB or more");
  return static_cast<TensorIndex>(spec_.tensors.size() - 1);
}

Ref Writer::input(const TensorType& type, const Encoding& encoding) {
  const Element element = encoding ? element_for(encoding) : element_for(type.dtype);
  const int folded = std::max(type.rank() - 3, 0);
  const Shape shape = type.rank() <= kMaxNpuRank
                          ? type.shape
                          : Shape{type.shape.slice(0, folded).product()} + type.shape.slice(folded, type.rank());
  return {element, type.shape, spec_.inputs.emplace_back(add_tensor(element, shape, encoding)), {}, encoding};
}

Ref Writer::byte_input(const Shape& shape) {
  return {Element::kSigned8, shape, spec_.inputs.emplace_back(add_tensor(Element::kSigned8, shape, kInt8Encoding))};
}

Ref Writer::quantized_input(const Shape& shape, const Encoding& encoding, bool tiled) {
  const Ref quantized = input({DType::kUInt8, shape}, encoding);
  spec_.tensors[quantized.tensor].tiled = tiled;
  return quantized;
}

void Writer::output(const Ref& value) {
  if (failed()) return;
  const auto is_in = [&](const auto& ports) { return std::ranges::find(ports, value.tensor) != ports.end(); };
  const bool needs_copy = value.constant || is_in(spec_.inputs) || is_in(spec_.outputs);
  const Shape flat = {value.shape.product()};
  const Ref stored = value.as(value.constant ? flat : spec_.tensors[value.tensor].shape);
  spec_.outputs.push_back(needs_copy ? emit("Reshape", {stored}, value.element, flat).tensor : value.tensor);
}

Tensor Writer::allocate(const TensorType& type) {
  const Result<Tensor> tensor = Tensor::allocate(type);
  if (!tensor.ok() && !error_) error_ = tensor.error();
  return tensor.ok() ? *tensor : Tensor{{type.dtype, {0}}};
}

TensorIndex Writer::store(const Ref& value) {
  const TensorView source = value.value().view();
  const Element stored = dialect_.stores_fp32 && value.element == Element::kFloat16 ? Element::kFloat32 : value.element;
  const Tensor narrowed = allocate({DType::kUInt8, {source.type.elements() * size_of(stored)}});
  if (failed()) return -1;
  if (value.encoding) {
    encode(source, value.encoding, narrowed.view().data);
  } else {
    narrow(source, stored, narrowed.view().data, !dialect_.stores_fp32 && exceeds_fp16(source));
  }
  const ConstantId id = pool_.add(narrowed.bytes);
  const auto [entry, is_new] =
      views_.try_emplace({-1 - id, cat(dtype_of(value.element), value.shape, key_of(value.encoding))});
  if (is_new) entry->second = add_tensor(value.element, value.shape, value.encoding, id);
  return entry->second;
}

ConstantId Writer::store_bytes(std::span<const std::byte> bytes) {
  const Tensor copy = allocate({DType::kUInt8, {std::ssize(bytes)}});
  if (!failed()) std::ranges::copy(bytes, copy.view().data);
  return pool_.add(copy.bytes);
}

Ref Writer::add_constant(const Ref& value, const Encoding& encoding, const ChannelScales& channels) {
  if (failed()) return {value.element, value.shape};
  const Tensor given = value.value();
  const DType dtype = dtype_of(value.element);
  const Ref stored = given.type.dtype == dtype ? value : constant(transformed(given, ops::Cast{dtype}));
  const ConstantId id = pool_.add(stored.value().bytes);
  const auto [entry, is_new] = views_.try_emplace(
      {-1 - id, cat(value.shape, key_of(encoding), " ", channels.scales, " ", channels.multipliers)});
  if (is_new) {
    entry->second = add_tensor(value.element, value.shape, encoding, id);
    spec_.tensors.back().channels = channels;
  }
  return {value.element, value.shape, entry->second};
}

Ref Writer::per_tensor_constant(const Ref& quantized, Element element, double scale) {
  return add_constant({element, quantized.shape, -1, quantized.constant}, {8 * size_of(element), scale}, {});
}

Ref Writer::per_channel_constant(const Ref& quantized, Element element, int axis, std::span<const float> scales,
                                 int64_t bits, std::span<const uint8_t> multipliers) {
  return add_constant({element, quantized.shape, -1, quantized.constant}, {},
                      {axis, static_cast<int32_t>(bits), store_bytes(std::as_bytes(scales)),
                       multipliers.empty() ? -1 : store_bytes(std::as_bytes(multipliers))});
}

TensorIndex Writer::resolve(const Ref& value) {
  if (failed()) return -1;
  if (value.constant) return store(value);
  if (spec_.tensors[value.tensor].shape == with_an_axis(value.shape)) return value.tensor;
  const auto [entry, is_new] = views_.try_emplace({value.tensor, to_string(with_an_axis(value.shape))});
  if (is_new) {
    entry->second = add_tensor(value.element, value.shape, value.encoding);
    spec_.operators.push_back({"Reshape", {value.tensor}, {entry->second}});
  }
  return entry->second;
}

// If any operand is quantized, quantizes the float constants beside it, and returns the result's encoding.
Encoding Writer::encode_operands(std::string_view type, std::vector<Ref>& inputs) {
  const auto quantized =
      std::ranges::find_if(inputs, [](const Ref& input) { return static_cast<bool>(input.encoding); });
  if (quantized == inputs.end()) return {};
  const Encoding first = quantized->encoding;
  const bool moves = kEncodingPreservingTypes.contains(type);
  for (Ref& input : inputs) {
    if (input.element != Element::kFloat16 || !input.constant) continue;
    const ops::Interval range = bounds_of(input.constant->view());
    input = input.encoded(moves ? first : Encoding::spanning(range.low, range.high, first.bits));
  }
  if (moves) return first;
  if (quantization_ == nullptr || std::exchange(has_computed_, true))
    refuse("the NPU has no single quantized operator for it");
  return quantization_ != nullptr ? quantization_->output : first;
}

Ref Writer::emit(std::string type, const std::vector<Ref>& inputs, Element element, const Shape& shape,
                 Parameters parameters) {
  std::vector<Ref> operands = inputs;
  const Encoding encoding = encode_operands(type, operands);
  OperatorSpec op{.type = std::move(type), .parameters = std::move(parameters)};
  for (const Ref& input : operands) op.inputs.push_back(resolve(input));
  spec_.operators.push_back(std::move(op));
  return is_real(element) ? add_result(element_for(encoding), shape, encoding) : add_result(element, shape);
}

void Writer::emit_custom(const std::string& package, std::string type, const std::vector<Ref>& inputs,
                         Parameters parameters) {
  OperatorSpec op{.type = std::move(type), .parameters = std::move(parameters), .package = package};
  for (const Ref& input : inputs) op.inputs.push_back(resolve(input));
  spec_.operators.push_back(std::move(op));
}

Ref Writer::emit_in(const Encoding& encoding, std::string type, const std::vector<Ref>& inputs, const Shape& shape,
                    Parameters parameters) {
  emit_custom("", std::move(type), inputs, std::move(parameters));
  return add_result(element_for(encoding), shape, encoding);
}

Ref Writer::emit_conversion(std::string type, const Ref& x, const Encoding& encoding) {
  const TensorIndex source = resolve(x);
  const auto [entry, is_new] = views_.try_emplace({source, key_of(encoding)});
  if (is_new) {
    spec_.operators.push_back({std::move(type), {source}});
    entry->second = add_result(element_for(encoding), x.shape, encoding).tensor;
  }
  return {element_for(encoding), x.shape, entry->second, {}, encoding};
}

Ref Writer::emit(std::string type, const std::vector<Ref>& inputs, Parameters parameters) {
  return emit(std::move(type), inputs, inputs[0].element, inputs[0].shape, std::move(parameters));
}

bool Writer::is_result_of(std::string_view type, const Ref& x) const {
  // The search starts from the end, where the producer nearly always is.
  const auto producer = std::find_if(spec_.operators.rbegin(), spec_.operators.rend(),
                                     [&](const OperatorSpec& op) { return op.outputs.front() <= x.tensor; });
  return producer != spec_.operators.rend() && producer->outputs.front() == x.tensor && producer->type == type;
}

Ref Writer::add_result(Element element, const Shape& shape, const Encoding& encoding) {
  return {
      element, shape, spec_.operators.back().outputs.emplace_back(add_tensor(element, shape, encoding)), {}, encoding};
}

Parameter Writer::list(std::string name, const std::vector<int64_t>& values, const Shape& shape, Element element) {
  const Tensor tensor = allocate({DType::kInt32, shape.empty() ? Shape{std::ssize(values)} : shape});
  for (int64_t i = 0; i < tensor.type.elements(); ++i) tensor.view().set_integer(i, values[i]);
  return {.name = std::move(name), .tensor = add_tensor(element, tensor.type.shape, {}, pool_.add(tensor.bytes))};
}

Ref Writer::constant(const Result<Tensor>& tensor) {
  if (tensor.ok()) return {element_for(tensor->type.dtype), tensor->type.shape, -1, *tensor};
  if (!error_) error_ = tensor.error();
  return {};
}

Ref Writer::tabulate(Element element, const Shape& shape, const std::function<double(int64_t)>& value_at) {
  const Tensor tensor = allocate({is_real(element) ? DType::kFloat32 : dtype_of(element), shape});
  const TensorView view = tensor.view();
  for (int64_t i = 0, count = view.type.elements(); i < count; ++i) view.set(i, value_at(i));
  return constant(tensor).as(shape);
}

Ref Writer::scalar(double value, Element element) {
  return tabulate(element, {}, [&](int64_t /*index*/) { return value; });
}

}  // namespace dragonet::qnn
