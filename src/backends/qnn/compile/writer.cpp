#include "backends/qnn/compile/writer.h"

#include <cmath>

#include "backends/qnn/run/narrowing.h"
#include "base/half.h"

namespace dragonet::qnn {
namespace {

Shape with_an_axis(const Shape& shape) { return shape.empty() ? Shape{1} : shape; }

}  // namespace

bool exceeds_half(const TensorView& tensor) {
  if (!is_float(tensor.type.dtype)) return false;
  for (int64_t i = 0, count = tensor.type.elements(); i < count; ++i) {
    if (!(std::fabs(tensor.get(i)) < kHalfMax)) return true;
  }
  return false;
}

Ref Writer::refuse(std::string reason, const Shape& shape) {
  if (!error_) error_ = Error{ErrorCode::kBackend, std::move(reason)};
  return {Element::kFloat16, shape};
}

void Writer::fail_run_if(const Ref& condition, const std::string& message) {
  conditions_.push_back(condition);
  spec_.failures.push_back(cat(origin_, ": ", message));
}

Result<GraphSpec> Writer::finish() {
  for (const Ref& condition : conditions_) output(condition);
  if (error_) return *error_;
  return std::move(spec_);
}

TensorIndex Writer::add_tensor(Element element, const Shape& shape, ConstantId constant) {
  const TensorSpec& tensor = spec_.tensors.emplace_back(TensorSpec{element, with_an_axis(shape), constant});
  if (shape.size() > kMaxNpuRank) refuse(cat("it needs ", shape.size(), " axes, and the NPU takes ", kMaxNpuRank));
  if (tensor.bytes() == 0) refuse("the NPU takes no empty tensors");
  if (tensor.bytes() > INT32_MAX) refuse("the NPU takes no tensor of 2 GB or more");
  return static_cast<TensorIndex>(spec_.tensors.size() - 1);
}

Ref Writer::input(const TensorType& type) {
  const Element element = element_for(type.dtype);
  const int folded = std::max(type.rank() - 3, 0);
  const Shape shape = type.rank() <= kMaxNpuRank
                          ? type.shape
                          : Shape{type.shape.slice(0, folded).product()} + type.shape.slice(folded, type.rank());
  return {element, type.shape, spec_.inputs.emplace_back(add_tensor(element, shape))};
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
  const Tensor narrowed = allocate({dtype_of(value.element), source.shape()});
  if (failed()) return -1;
  narrow(source, narrowed.view().data, exceeds_half(source));
  const ConstantId id = pool_.add(narrowed.bytes);
  const auto [entry, is_new] = views_.try_emplace({-1 - id, cat(dtype_of(value.element), value.shape)});
  if (is_new) entry->second = add_tensor(value.element, value.shape, id);
  return entry->second;
}

TensorIndex Writer::resolve(const Ref& value) {
  if (failed()) return -1;
  if (value.constant) return store(value);
  if (spec_.tensors[value.tensor].shape == with_an_axis(value.shape)) return value.tensor;
  const auto [entry, is_new] = views_.try_emplace({value.tensor, to_string(with_an_axis(value.shape))});
  if (is_new) {
    entry->second = add_tensor(value.element, value.shape);
    spec_.operators.push_back({"Reshape", {value.tensor}, {entry->second}});
  }
  return entry->second;
}

Ref Writer::emit(std::string type, const std::vector<Ref>& inputs, Element element, const Shape& shape,
                 Parameters parameters) {
  OperatorSpec op{.type = std::move(type), .parameters = std::move(parameters)};
  for (const Ref& input : inputs) op.inputs.push_back(resolve(input));
  spec_.operators.push_back(std::move(op));
  return also_gives(element, shape);
}

Ref Writer::emit(std::string type, const std::vector<Ref>& inputs, Parameters parameters) {
  return emit(std::move(type), inputs, inputs[0].element, inputs[0].shape, std::move(parameters));
}

Ref Writer::also_gives(Element element, const Shape& shape) {
  return {element, shape, spec_.operators.back().outputs.emplace_back(add_tensor(element, shape))};
}

Parameter Writer::list(std::string name, const std::vector<int64_t>& values, const Shape& shape, Element element) {
  const Tensor tensor = allocate({DType::kInt32, shape.empty() ? Shape{std::ssize(values)} : shape});
  for (int64_t i = 0; i < tensor.type.elements(); ++i) tensor.view().set_integer(i, values[i]);
  return {.name = std::move(name), .tensor = add_tensor(element, tensor.type.shape, pool_.add(tensor.bytes))};
}

Ref Writer::constant(const Result<Tensor>& tensor) {
  if (tensor.ok()) return {element_for(tensor->type.dtype), tensor->type.shape, -1, *tensor};
  if (!error_) error_ = tensor.error();
  return {};
}

Ref Writer::table(Element element, const Shape& shape, const std::function<double(int64_t)>& value_at) {
  const Tensor tensor = allocate({element == Element::kFloat16 ? DType::kFloat32 : dtype_of(element), shape});
  const TensorView view = tensor.view();
  for (int64_t i = 0, count = view.type.elements(); i < count; ++i) view.set(i, value_at(i));
  return constant(tensor).as(shape);
}

Ref Writer::scalar(double value, Element element) {
  return table(element, {}, [&](int64_t /*index*/) { return value; });
}

}  // namespace dragonet::qnn
