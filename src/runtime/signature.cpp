#include "runtime/signature.h"

namespace dragonet {
namespace {

using schema::Extent;
using schema::Port;

std::string describe_size(const Port& port, int64_t axis) {
  const Extent* extent = port.extent(axis);
  if (extent == nullptr) return cat(port.type.shape[axis]);
  const std::string range = cat(extent->least, "..", extent->most < kMaxElements ? cat(extent->most) : "");
  return extent->scale == 1 ? range : cat(range, " in steps of ", extent->scale);
}

std::string describe_shape(const Port& port) {
  return cat("[", join(Dims::iota(port.type.rank()), ", ", [&](int64_t axis) { return describe_size(port, axis); }),
             "]");
}

bool fits(const Port& port, const Shape& shape) {
  if (shape.size() != port.type.rank()) return false;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const int64_t size = shape[axis];
    const Extent* extent = port.extent(axis);
    if (extent == nullptr
            ? size != port.type.shape[axis]
            : size < extent->least || size > extent->most || (size - extent->offset) % extent->scale != 0) {
      return false;
    }
  }
  return true;
}

Status check_input(const Port& port, const TensorView& given) {
  DGN_TRY(given.type.validate());
  DGN_REQUIRE(given.type.dtype == port.type.dtype, "the input '", port.name, "' has dtype ", given.type.dtype,
              " but the program was compiled for ", port.type.dtype, "; convert it, or compile with such an example");
  DGN_REQUIRE(fits(port, given.shape()), "the input '", port.name, "' has shape ", given.shape(),
              " but the program was compiled for ", describe_shape(port), "; resize it, or compile with ",
              port.extents.empty() ? "such an example or dynamic_shapes" : "other dynamic_shapes");
  return {};
}

// Compares the size of one axis with the first axis that has the same symbol.
Status check_symbol(const schema::Method& method, Views inputs, size_t input, const Extent& extent) {
  const int64_t size = inputs[input].shape()[extent.axis];
  for (size_t other = 0; other <= input && !extent.symbol.empty(); ++other) {
    for (const Extent& first : method.inputs[other].extents) {
      if (first.symbol != extent.symbol) continue;
      const int64_t first_size = inputs[other].shape()[first.axis];
      DGN_REQUIRE((size - extent.offset) / extent.scale == (first_size - first.offset) / first.scale, "axis ",
                  extent.axis, " of the input '", method.inputs[input].name, "' has size ", size,
                  ", which does not match the size ", first_size, " of axis ", first.axis, " of '",
                  method.inputs[other].name, "'; the model requires these axes to vary together");
      return {};
    }
  }
  return {};
}

}  // namespace

Status check_count(const char* role, const schema::Method& method, std::span<const Port> ports, size_t given) {
  DGN_REQUIRE(
      given == ports.size(), method.name, " has ", ports.size(), " ", role, ports.size() == 1 ? " (" : "s (",
      join(ports, ", ", [](const Port& port) { return cat(port.name, ": ", port.type.dtype, describe_shape(port)); }),
      ") but was given ", given);
  return {};
}

Status check_memory(const schema::Method& method, Views inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string& name = method.inputs[i].name;
    DGN_REQUIRE(inputs[i].data != nullptr || inputs[i].type.elements() == 0, "the input '", name, "' has no data");
    DGN_REQUIRE(reinterpret_cast<uintptr_t>(inputs[i].data) % size_of(inputs[i].type.dtype) == 0, "the input '", name,
                "' is not aligned to the size of its elements");
  }
  return {};
}

Status check_inputs(const schema::Method& method, Views inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    DGN_TRY(check_input(method.inputs[i], inputs[i]));
    for (const Extent& extent : method.inputs[i].extents) DGN_TRY(check_symbol(method, inputs, i, extent));
  }
  return {};
}

}  // namespace dragonet
