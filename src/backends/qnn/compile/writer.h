#pragma once

#include <functional>
#include <map>
#include <optional>

#include "backends/qnn/api/graph_spec.h"
#include "backends/qnn/compile/tactics.h"
#include "base/tensor.h"
#include "compiler/graph/constant_pool.h"
#include "compiler/graph/precision.h"
#include "runtime/backend.h"

namespace dragonet::qnn {

// A tensor of the graph being written, or a constant that is not in the graph yet, viewed with some shape. Changing the
// view's shape is free: a Reshape is written only when an operator needs one.
struct Ref {
  Element element = Element::kFloat16;
  Shape shape;
  TensorIndex tensor = -1;
  std::optional<Tensor> constant;
  Encoding encoding;  // Set for kFixed8 and kFixed16. A constant still holds floats until it is stored.

  int rank() const { return shape.size(); }
  Ref as(const Shape& other) const { return {element, other, tensor, constant, encoding}; }
  Ref encoded(const Encoding& other) const { return {element_for(other), shape, tensor, constant, other}; }
  // Returns the constant with this view's shape.
  Tensor value() const { return constant ? Tensor{{constant->type.dtype, shape}, constant->bytes} : Tensor(); }
};

using Parameters = std::vector<Parameter>;

inline Parameter number(std::string name, int64_t value) {
  return {std::move(name), Element::kUInt32, static_cast<double>(value)};
}
inline Parameter real(std::string name, double value) { return {std::move(name), Element::kFloat32, value}; }
inline Parameter flag(std::string name, bool value) { return {std::move(name), Element::kBool, value ? 1.0 : 0.0}; }

// The settings that decide how a graph is written for one processor.
struct Dialect {
  Tactics tactics;
  // Whether floats are stored in fp32. Lowering still calls them Element::kFloat16.
  bool stores_fp32 = false;
  std::span<const OpPackage> packages;
};

// Writes a GraphSpec. The first failure is kept until `finish`, so that lowering reads as plain formulas.
class Writer {
 public:
  Writer(ConstantPool& pool, const Dialect& dialect) : pool_(pool), dialect_(dialect) {}

  const Dialect& dialect() const { return dialect_; }
  const Tactics& tactics() const { return dialect_.tactics; }

  Ref input(const TensorType& type, const Encoding& encoding);
  // Adds an int8 input, with a scale of 1.
  Ref byte_input(const Shape& shape);
  // Adds a uint8 input that is already quantized with `encoding`.
  Ref quantized_input(const Shape& shape, const Encoding& encoding, bool tiled);
  void output(const Ref& value);
  // Adds an output after the others: one element that makes a run fail with `message` unless it is 0.
  void fail_run_if(const Ref& condition, const std::string& message);
  // If `x` is an input, makes a run fail with `message` unless its elements are from 0 to under `end`.
  bool limit_input(const Ref& x, int64_t end, const std::string& message);
  // Starts lowering a node, which messages call `origin`. In a quantized node, operators that only move values keep
  // their encoding. Only one operator may compute, since a second would need a range that calibration has not seen.
  void start_node(std::string origin, const Quantization* quantization, bool precise);
  // Attributes the operators written since the last call to `source`.
  void end_node(Source source);
  // Lets one more operator compute in this node. A clamp uses this, since it needs no range of its own.
  void allow_another_computation() { has_computed_ = false; }
  const Quantization* quantization() const { return quantization_; }
  // Returns Safeguards::precise for the current node.
  bool is_precise() const { return is_precise_; }
  void prefer_schedule(int32_t schedule) { spec_.schedule = schedule; }
  Result<GraphSpec> finish();

  Ref emit(std::string type, const std::vector<Ref>& inputs, Element element, const Shape& shape,
           Parameters parameters = {});
  // Emits an operator whose result has the type and shape of its first input.
  Ref emit(std::string type, const std::vector<Ref>& inputs, Parameters parameters = {});
  // Emits a quantized operator whose output encoding is known without calibration.
  Ref emit_in(const Encoding& encoding, std::string type, const std::vector<Ref>& inputs, const Shape& shape,
              Parameters parameters);
  // Emits an operator of an op package. Add its results with `add_result`.
  void emit_custom(const std::string& package, std::string type, const std::vector<Ref>& inputs, Parameters parameters);
  // Emits a Quantize, Dequantize or Convert, or reuses an identical earlier one.
  Ref emit_conversion(std::string type, const Ref& x, const Encoding& encoding);
  // Calls `make` the first time that it sees `key`, and returns that result from then on.
  Ref once(const std::string& key, const std::function<Ref()>& make) {
    if (!made_once_.contains(key)) made_once_[key] = make();
    return made_once_[key];
  }
  // Adds another result to the operator that was emitted last.
  Ref add_result(Element element, const Shape& shape, const Encoding& encoding = {});
  // Returns a computed tensor with the shape that its producer gave it.
  Ref as_stored(const Ref& x) const { return x.tensor < 0 ? x : x.as(spec_.tensors[x.tensor].shape); }
  bool is_result_of(std::string_view type, const Ref& x) const;
  Parameter list(std::string name, const std::vector<int64_t>& values, const Shape& shape = {},
                 Element element = Element::kUInt32);
  Parameter list(std::string name, const Dims& values) {
    return list(std::move(name), {values.begin(), values.end()}, {});
  }
  Parameter tensor_parameter(std::string name, const Ref& constant) {
    return {.name = std::move(name), .tensor = resolve(constant)};
  }

  Ref constant(const Result<Tensor>& tensor);
  // Returns a constant whose element i is `value_at(i)`.
  Ref tabulate(Element element, const Shape& shape, const std::function<double(int64_t)>& value_at);
  Ref scalar(double value, Element element = Element::kFloat16);
  // These add a symmetrically quantized constant, with one scale, or with a scale for each position along `axis`.
  Ref per_tensor_constant(const Ref& quantized, Element element, double scale);
  Ref per_channel_constant(const Ref& quantized, Element element, int axis, std::span<const float> scales,
                           int64_t bits = 0, std::span<const uint8_t> multipliers = {});

  // Records why the NPU cannot take the current node, and returns a placeholder for the result.
  Ref refuse(const std::string& reason, const Shape& shape = {});
  bool failed() const { return error_.has_value(); }

 private:
  TensorIndex add_tensor(Element element, const Shape& shape, const Encoding& encoding, ConstantId constant = -1);
  TensorIndex resolve(const Ref& value);
  TensorIndex store(const Ref& value);
  ConstantId store_bytes(std::span<const std::byte> bytes);
  Ref add_constant(const Ref& value, const Encoding& encoding, const ChannelScales& channels);
  Encoding encode_operands(std::string_view type, std::vector<Ref>& inputs);
  Tensor allocate(const TensorType& type);

  ConstantPool& pool_;
  const Dialect& dialect_;
  GraphSpec spec_;
  // Caches reshaped and converted tensors by their source and their shape or encoding. The source is a tensor's index,
  // or -1 minus a constant's id.
  std::map<std::pair<int32_t, std::string>, TensorIndex> views_;
  std::map<std::string, Ref> made_once_;
  std::vector<Ref> conditions_;
  std::string origin_;
  const Quantization* quantization_ = nullptr;
  bool is_precise_ = false;
  bool has_computed_ = false;
  std::optional<Error> error_;
};

// Whether a float tensor has elements that fp16 cannot hold. TypeLimits accepts such a constant only as a mask.
bool exceeds_fp16(const TensorView& tensor);

}  // namespace dragonet::qnn
