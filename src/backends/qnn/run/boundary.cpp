#include "backends/qnn/run/boundary.h"

#include <limits>

#include "backends/qnn/run/narrowing.h"
#include "base/extremes.h"
#include "base/half.h"
#include "base/mask_fills.h"

namespace dragonet::qnn {
namespace {

bool stands_for_its_type(const Port& port) {
  const DType dtype = port.type.dtype;
  if (port.given_element != 0) return !port.encoding && !port.saturate;
  if (port.encoding) return is_float(dtype) && port.element == element_for(port.encoding);
  return port.element == element_for(dtype) || (is_float(dtype) && port.element == Element::kFloat32) ||
         (dtype == DType::kInt8 && port.element == Element::kSigned8);
}

Status expect_within_element(const Port& port, const TensorView& input) {
  // Quantization clips values beyond its range by design. A mask's negative values saturate.
  const bool is_integer = !is_float(port.type.dtype);
  const double most = port.encoding ? std::numeric_limits<double>::max() : (is_integer ? INT32_MAX : kHalfMax);
  const double least = port.saturate ? -kInfinity : (is_integer ? INT32_MIN : -most);
  const Extremes own = extremes_of(input);
  if (own.low >= least && own.high <= most) return {};
  return fail(ErrorCode::kOutOfRange, "it has the value ", own.high > most ? own.high : own.low, ", which ",
              port.encoding ? "an integer" : (is_integer ? "int32" : "fp16"), " cannot hold");
}

// A mask's fills are the large negative values that hide keys. If a row holds only fills, any bias that was added to
// them decides the softmax, and fp16 would round that bias away. This refuses such a row.
Status expect_plain_fills(const TensorView& mask) {
  const int64_t width = mask.type.rank() > 0 ? mask.shape().back() : 1;
  for (int64_t row = 0, count = mask.type.elements(); row < count; row += width) {
    double first = -kInfinity;
    double second = -kInfinity;
    for (int64_t i = row; i < row + width && first < -2 * kLeastHarmfulFill; ++i) {
      const double value = mask.get(i);
      if (value != first) second = std::max(second, std::min(first, value));
      first = std::max(first, value);
    }
    // A key whose score is 16 below the largest has no weight.
    if (first < -2 * kLeastHarmfulFill && first - second < 16)
      return fail(ErrorCode::kOutOfRange, "a row of it is near ", first, ", where fp16 loses its differences");
  }
  return {};
}

}  // namespace

Status Boundary::bind(const Port& port, abi::Role role) {
  const bool is_given = port.given_element != 0;
  const TensorType own{is_given ? port.type.dtype : dtype_of(port.element), port.shape};
  DGN_TRY(port.type.validate());
  DGN_TRY(own.validate());
  if (port.encoding) DGN_TRY(port.encoding.validate());
  const int64_t bytes = own.elements() * (is_given ? size_of(own.dtype) : size_of(port.element));
  DGN_REQUIRE(stands_for_its_type(port) && own.elements() == port.type.elements() && bytes > 0 && bytes <= UINT32_MAX,
              "QNN's ", own, " cannot stand for ", port.type);
  BoundPort& bound = ports_.emplace_back(BoundPort{&port, tensor_name(port.index)});
  std::ranges::copy(port.shape, bound.sizes.begin());
  bound.tensor = {.name = bound.name.c_str(),
                  .role = role,
                  .format = port.tiled ? abi::Format::kWeightTiles : abi::Format::kDense,
                  .element = is_given ? abi::Element{port.given_element} : to_abi(port.element),
                  .quantization = to_abi(port.element == Element::kSigned8 ? kInt8Encoding : port.encoding),
                  .rank = static_cast<uint32_t>(port.shape.size()),
                  .sizes = bound.sizes.data(),
                  .bytes = static_cast<uint32_t>(bytes)};
  const bool is_own = ports_.size() + own_output_count() > data_->inputs.size() + data_->outputs.size();
  if (own.dtype != port.type.dtype || port.saturate || port.encoding || is_own) {
    bound.staging_at = round_up(info_.workspace_bytes, kAlignment);
    info_.workspace_bytes = bound.staging_at + bytes;
  }
  return {};
}

Status Boundary::open(const GraphData& data) {
  data_ = &data;
  DGN_REQUIRE(data.watch_outputs >= 0 && own_output_count() <= std::ssize(data.outputs), "it has too few outputs");
  ports_.reserve(data.inputs.size() + data.outputs.size() + data.failures.size());
  info_.workspace_bytes = static_cast<int64_t>((data.inputs.size() + data.outputs.size()) * sizeof(abi::Tensor));
  for (const Port& port : data.inputs) {
    DGN_TRY(bind(port, abi::Role::kInput));
    info_.inputs.push_back(port.type);
  }
  for (const Port& port : data.outputs) {
    DGN_TRY(bind(port, abi::Role::kOutput));
    info_.outputs.push_back(port.type);
  }
  for (int64_t i = 0; i < own_output_count(); ++i) {
    const Port& port = data.outputs[info_.outputs.size() - 1];
    DGN_REQUIRE(port.given_element == 0 && !port.encoding, "a watch or a failure has no output of its own");
    info_.outputs.pop_back();
  }
  for (const Watch& watch : data.watches)
    DGN_REQUIRE(watch.output >= 0 && watch.output < std::ssize(data.outputs), "there is no output ", watch.output);
  for (const Limit& limit : data.limits)
    DGN_REQUIRE(limit.input >= 0 && limit.input < std::ssize(data.inputs), "there is no input ", limit.input);
  return {};
}

Status Boundary::check_inputs(Views inputs, int* at_fault) const {
  for (int i = 0; i < std::ssize(inputs); ++i) {
    Status status = data_->inputs[i].guarded ? expect_within_element(data_->inputs[i], inputs[i]) : Status();
    if (status.ok() && data_->inputs[i].holds_fills) status = expect_plain_fills(inputs[i]);
    if (status.ok()) continue;
    if (at_fault != nullptr) *at_fault = i;
    return status;
  }
  for (const Limit& limit : data_->limits) {
    const TensorView& indices = inputs[limit.input];
    for (int64_t i = 0, count = indices.type.elements(); i < count; ++i)
      DGN_REQUIRE(indices.get(i) >= 0 && indices.get(i) < static_cast<double>(limit.end), limit.message);
  }
  return {};
}

std::span<abi::Tensor> Boundary::enter(Views inputs, Views outputs, std::byte* workspace) const {
  const std::span tensors(reinterpret_cast<abi::Tensor*>(workspace), ports_.size());
  for (size_t i = 0; i < ports_.size(); ++i) {
    const BoundPort& bound = ports_[i];
    tensors[i] = bound.tensor;
    if (bound.staging_at < 0) {
      tensors[i].data = (i < inputs.size() ? inputs[i] : outputs[i - inputs.size()]).data;
      continue;
    }
    std::byte* const staging = workspace + bound.staging_at;
    tensors[i].data = staging;
    if (i >= inputs.size()) continue;
    if (bound.port->encoding) {
      encode(inputs[i], bound.port->encoding, staging);
    } else {
      narrow(inputs[i], bound.port->element, staging, bound.port->saturate, bound.port->holds_fills);
    }
  }
  return tensors;
}

Status Boundary::leave(Views outputs, std::byte* workspace) const {
  const size_t first = data_->inputs.size();
  const auto staged = [&](const BoundPort& bound) {
    return TensorView{{dtype_of(bound.port->element), bound.port->type.shape}, workspace + bound.staging_at};
  };
  for (size_t i = 0; i < outputs.size(); ++i) {
    const BoundPort& bound = ports_[first + i];
    if (bound.port->encoding) {
      decode(workspace + bound.staging_at, bound.port->encoding, outputs[i]);
    } else if (bound.staging_at >= 0) {
      convert(staged(bound), outputs[i]);
    }
  }
  for (const Watch& watch : data_->watches) {
    const auto i = static_cast<size_t>(watch.output);
    const Extremes own = extremes_of(i < outputs.size() ? outputs[i] : staged(ports_[first + i]));
    if (!(own.low >= watch.low && own.high <= watch.high)) return fail(ErrorCode::kOutOfRange, watch.message);
  }
  const auto conditions = std::span(ports_).last(data_->failures.size());
  for (size_t i = 0; i < conditions.size(); ++i) DGN_REQUIRE(staged(conditions[i]).get(0) == 0, data_->failures[i]);
  return {};
}

}  // namespace dragonet::qnn
