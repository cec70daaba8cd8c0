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

// A tensor of the graph being written, or a constant that is not in it yet, seen under some shape.
// Seeing it under another is free: a Reshape is only written when an operator needs one.
struct Ref {
  Element element = Element::kFloat16;
  Shape shape;
  TensorIndex tensor = -1;
  std::optional<Tensor> constant;
  Encoding encoding;  // Of a fixed element. A constant is still floats.

  int rank() const { return shape.size(); }
  Ref as(const Shape& other) const { return {element, other, tensor, constant, encoding}; }
  Ref encoded(const Encoding& other) const { return {element_for(other), shape, tensor, constant, other}; }
  // The constant, under this shape.
  Tensor value() const { return constant ? Tensor{{constant->type.dtype, shape}, constant->bytes} : Tensor(); }
};

using Parameters = std::vector<Parameter>;

inline Parameter number(std::string name, int64_t value) {
  return {std::move(name), Element::kUInt32, static_cast<double>(value)};
}
inline Parameter real(std::string name, double value) { return {std::move(name), Element::kFloat32, value}; }
inline Parameter flag(std::string name, bool value) { return {std::move(name), Element::kBool, value ? 1.0 : 0.0}; }

// What a graph is written for.
struct Dialect {
  Tactics tactics;
  // Floats are stored in fp32. Lowering still calls them Element::kFloat16.
  bool single = false;
  std::span<const OpPackage> packages;
};

// Writes a GraphSpec. The first failure is kept until `finish`, so that lowering reads as plain formulas.
class Writer {
 public:
  Writer(ConstantPool& pool, const Dialect& dialect) : pool_(pool), dialect_(dialect) {}

  const Dialect& dialect() const { return dialect_; }
  const Tactics& tactics() const { return dialect_.tactics; }

  Ref input(const TensorType& type, const Encoding& encoding);
  // int8, as signed steps of 1.
  Ref byte_input(const Shape& shape);
  // uint8 that stays the codes of `encoding`.
  Ref codes_input(const Shape& shape, const Encoding& encoding, bool tiled);
  void output(const Ref& value);
  // Adds an output after the others: one element that makes a run fail with `message` unless it is 0.
  void fail_run_if(const Ref& condition, const std::string& message);
  // If `x` is an input, makes a run fail with `message` unless its elements are from 0 to under `end`.
  bool limit_input(const Ref& x, int64_t end, const std::string& message);
  // `origin` is what messages say of the node. If it is quantized, operators that move codes keep their encoding, and
  // just one may compute: a second would need a range that calibration has not seen.
  void start_node(std::string origin, const Quantization* quantization, bool precise);
  // Puts the operators that were written since the last such call down to `source`.
  void end_node(Source source);
  // For a clamp, which needs no range of its own.
  void allow_another_computation() { has_computed_ = false; }
  const Quantization* quantization() const { return quantization_; }
  // As Safeguards::precise, for the node in hand.
  bool is_precise() const { return is_precise_; }
  void prefer_schedule(int32_t schedule) { spec_.schedule = schedule; }
  Result<GraphSpec> finish();

  Ref emit(std::string type, const std::vector<Ref>& inputs, Element element, const Shape& shape,
           Parameters parameters = {});
  // An operator whose result is like its first input.
  Ref emit(std::string type, const std::vector<Ref>& inputs, Parameters parameters = {});
  // An operator on codes, whose result's range is known without calibration.
  Ref emit_in(const Encoding& encoding, std::string type, const std::vector<Ref>& inputs, const Shape& shape,
              Parameters parameters);
  // An operator of an op package, to which `also_gives` adds results.
  void emit_custom(const std::string& package, std::string type, const std::vector<Ref>& inputs, Parameters parameters);
  // The same conversion of a tensor is written once.
  Ref emit_conversion(std::string type, const Ref& x, const Encoding& encoding);
  // What `make` gave for this key the first time.
  Ref once(const std::string& key, const std::function<Ref()>& make) {
    if (!made_once_.contains(key)) made_once_[key] = make();
    return made_once_[key];
  }
  // Adds another result to the operator that was emitted last.
  Ref also_gives(Element element, const Shape& shape, const Encoding& encoding = {});
  // A computed tensor under the shape that it was made in.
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
  // A constant whose element i is `value_at(i)`.
  Ref table(Element element, const Shape& shape, const std::function<double(int64_t)>& value_at);
  Ref scalar(double value, Element element = Element::kFloat16);
  // Constant integers as signed steps: of one size, or of one for each position along `axis`.
  Ref in_steps(const Ref& codes, Element element, double scale);
  Ref by_channel(const Ref& codes, Element element, int axis, std::span<const float> scales, int64_t bits = 0,
                 std::span<const uint8_t> multipliers = {});

  // Records why the NPU cannot take this, and returns a stand-in for the result.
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
  // Tensors by their source, and their shape or encoding. The source is a tensor's index or, negated, a constant's
  // number.
  std::map<std::pair<int32_t, std::string>, TensorIndex> views_;
  std::map<std::string, Ref> made_once_;
  std::vector<Ref> conditions_;
  std::string origin_;
  const Quantization* quantization_ = nullptr;
  bool is_precise_ = false;
  bool has_computed_ = false;
  std::optional<Error> error_;
};

// Whether a float tensor has elements that fp16 cannot hold. If a node with one is accepted, it is a mask.
bool exceeds_half(const TensorView& tensor);

}  // namespace dragonet::qnn
