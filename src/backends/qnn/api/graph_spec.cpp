#include "backends/qnn/api/graph_spec.h"

#include <cmath>

#include "base/tensor.h"

namespace dragonet::qnn {
namespace {

Status expect_size(std::span<const Bytes> constants, ConstantId id, int64_t bytes) {
  DGN_LET(const Bytes constant, constant_at(constants, id));
  DGN_REQUIRE(constant.size() == bytes, "a constant has ", constant.size(), " bytes, where ", bytes, " are needed");
  return {};
}

Status validate_tensor(const TensorSpec& tensor, std::span<const Bytes> constants) {
  DGN_TRY((TensorType{DType::kUInt8, tensor.shape}.validate()));
  DGN_REQUIRE(tensor.bytes() > 0 && tensor.bytes() <= INT32_MAX, "a tensor is empty, or too large");
  if (tensor.encoding)
    DGN_REQUIRE(tensor.encoding.zero >= 0 && tensor.encoding.zero <= UINT16_MAX, "a zero point is out of range");
  if (tensor.constant >= 0) DGN_TRY(expect_size(constants, tensor.constant, tensor.bytes()));
  const ChannelScales& channels = tensor.channels;
  if (channels.scales < 0) return {};
  DGN_REQUIRE(channels.axis >= 0 && channels.axis < tensor.shape.size(), "a tensor has no axis ", channels.axis);
  DGN_TRY(expect_size(constants, channels.scales, 4 * tensor.shape[channels.axis]));
  if (channels.multipliers >= 0) DGN_TRY(constant_at(constants, channels.multipliers));
  return {};
}

}  // namespace

Status validate(const GraphSpec& spec, std::span<const Bytes> constants) {
  for (const TensorSpec& tensor : spec.tensors) DGN_TRY(validate_tensor(tensor, constants));
  const auto exists = [&](TensorIndex index) { return index >= 0 && index < std::ssize(spec.tensors); };
  const auto has_tensors = [&](const auto& user) {
    return std::ranges::all_of(user.inputs, exists) && std::ranges::all_of(user.outputs, exists);
  };
  DGN_REQUIRE(has_tensors(spec) && std::ranges::all_of(spec.operators, has_tensors),
              "a graph names a tensor that it lacks");
  for (const OperatorSpec& op : spec.operators) {
    for (const Parameter& parameter : op.parameters) {
      const bool is_real = parameter.element == Element::kFloat32 || parameter.element == Element::kFloat16;
      DGN_REQUIRE(parameter.tensor < 0 ? is_real || std::fabs(parameter.value) <= UINT32_MAX : exists(parameter.tensor),
                  "the parameter ", parameter.name, " is out of range");
    }
  }
  return {};
}

}  // namespace dragonet::qnn
