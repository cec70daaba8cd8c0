#include "convert.h"

#include "format/tree_codec.h"

namespace dragonet::python {
namespace {

nb::dlpack::dtype to_dlpack(DType dtype) {
  using enum nb::dlpack::dtype_code;
  constexpr std::array kCodes = {Float, Float, Bfloat, Float, Bool, Int, UInt, Int, Int, Int, UInt};
  return {static_cast<uint8_t>(kCodes[static_cast<size_t>(dtype)]), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

// Paths need not be UTF-8, and Python keeps their other bytes as surrogates.
std::string text_from(nb::handle text) {
  const auto bytes = nb::steal<nb::bytes>(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape"));
  if (!bytes.is_valid()) throw nb::python_error();
  return {bytes.c_str(), bytes.size()};
}

nb::object to_text(const std::string& text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape"));
}

Tree tree_at(nb::handle object, int depth) {
  // The other 16 levels are reserved for the file's description, in which this value is nested.
  if (depth > kMaxTreeDepth - 16) throw Failure("a value is nested too deeply to store");
  if (object.is_none()) return {};
  if (nb::isinstance<nb::bool_>(object)) return nb::cast<bool>(object);
  if (int64_t integer = 0; nb::isinstance<nb::int_>(object) && nb::try_cast(object, integer)) return integer;
  if (nb::isinstance<nb::float_>(object)) return nb::cast<double>(object);
  if (nb::isinstance<nb::str>(object)) return text_from(object);
  if (nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object)) {
    Tree::List list;
    for (const nb::handle item : object) list.push_back(tree_at(item, depth + 1));
    return list;
  }
  if (!nb::isinstance<nb::dict>(object))
    throw Failure(cat(nb::repr(object).c_str(), " is not a number, text, a list or a dict"));
  Tree::Map map;
  for (const auto [key, value] : nb::borrow<nb::dict>(object))
    map.push_back({text_from(nb::str(key)), tree_at(value, depth + 1)});
  return map;
}

}  // namespace

Tree tree_from(nb::handle object) { return tree_at(object, 0); }

nb::object to_python(const Tree& tree) {
  if (const auto* value = tree.as<bool>()) return nb::bool_(*value);
  if (const auto* value = tree.as<int64_t>()) return nb::int_(*value);
  if (const auto* value = tree.as<double>()) return nb::float_(*value);
  if (const auto* value = tree.as<std::string>()) return to_text(*value);
  if (const auto* items = tree.as<Tree::List>()) {
    nb::list list;
    for (const Tree& item : *items) list.append(to_python(item));
    return list;
  }
  if (const auto* entries = tree.as<Tree::Map>()) {
    nb::dict dict;
    for (const auto& [key, value] : *entries) dict[to_text(key)] = to_python(value);
    return dict;
  }
  return nb::none();
}

Input input_from(const Array& array) {
  if (array.ndim() > kMaxRank)
    throw Failure(cat("a tensor has ", array.ndim(), " axes, and Dragonet takes ", kMaxRank));
  for (size_t i = 0; i < kDTypeNames.size(); ++i) {
    const auto dtype = static_cast<DType>(i);
    if (array.dtype() != to_dlpack(dtype)) continue;
    Input input{{{dtype}, static_cast<std::byte*>(const_cast<void*>(array.data()))}};
    Dims& strides = input.strides.emplace();
    for (size_t axis = 0; axis < array.ndim(); ++axis) {
      input.view.type.shape.push_back(static_cast<int64_t>(array.shape(axis)));
      strides.push_back(array.stride(axis));
    }
    return input;
  }
  throw Failure(cat("a tensor's dtype is not one of ", join(kDTypeNames)));
}

std::vector<Input> inputs_from(const std::vector<Array>& arrays) {
  std::vector<Input> inputs;
  std::ranges::transform(arrays, std::back_inserter(inputs), input_from);
  return inputs;
}

Tensor tensor_from(const Array& array) {
  const TensorView view = input_from(array).view;
  return {view.type, Bytes(view.data, view.type.bytes(), std::make_shared<Array>(array))};
}

std::vector<Tensor> tensors_from(const std::vector<Array>& arrays) {
  std::vector<Tensor> tensors;
  std::ranges::transform(arrays, std::back_inserter(tensors), tensor_from);
  return tensors;
}

nb::object to_python(const Tensor& tensor) {
  const nb::capsule owner(new Bytes(tensor.bytes), [](void* bytes) noexcept { delete static_cast<Bytes*>(bytes); });
  std::array<size_t, kMaxRank> shape{};
  std::ranges::copy(tensor.type.shape, shape.begin());
  const auto dtype = tensor.type.dtype == DType::kBFloat16 ? nb::dtype<uint16_t>() : to_dlpack(tensor.type.dtype);
  return nb::ndarray<nb::numpy>(tensor.view().data, tensor.type.rank(), shape.data(), owner, nullptr, dtype).cast();
}

}  // namespace dragonet::python
