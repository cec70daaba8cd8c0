#pragma once

#include <functional>
#include <map>
#include <optional>

#include "backends/qnn/api/graph_spec.h"
#include "base/tensor.h"
#include "compiler/constant_pool.h"

namespace dragonet::qnn {

// A tensor of the graph being written, or a constant that is not in it yet, seen under some shape.
// Seeing it under another is free: a Reshape is only written when an operator needs one.
struct Ref {
  Element element = Element::kFloat16;
  Shape shape;
  TensorIndex tensor = -1;
  std::optional<Tensor> constant;

  int rank() const { return shape.size(); }
  Ref as(const Shape& other) const { return {element, other, tensor, constant}; }
  // The constant, under this shape.
  Tensor value() const { return constant ? Tensor{{constant->type.dtype, shape}, constant->bytes} : Tensor(); }
};

using Parameters = std::vector<Parameter>;

inline Parameter number(std::string name, int64_t value) {
  return {std::move(name), Element::kUInt32, static_cast<double>(value)};
}
inline Parameter real(std::string name, double value) { return {std::move(name), Element::kFloat32, value}; }
inline Parameter flag(std::string name, bool value) { return {std::move(name), Element::kBool, value ? 1.0 : 0.0}; }

// Writes a GraphSpec. The first failure is kept until `finish`, so that lowering reads as plain formulas.
class Writer {
 public:
  explicit Writer(ConstantPool& pool) : pool_(pool) {}

  Ref input(const TensorType& type);
  void output(const Ref& value);
  // Adds an output after the others: one element that makes a run fail with `message` unless it is 0.
  void fail_run_if(const Ref& condition, const std::string& message);
  // What messages say of where they come from.
  void set_origin(std::string origin) { origin_ = std::move(origin); }
  Result<GraphSpec> finish();

  Ref emit(std::string type, const std::vector<Ref>& inputs, Element element, const Shape& shape,
           Parameters parameters = {});
  // An operator whose result is like its first input.
  Ref emit(std::string type, const std::vector<Ref>& inputs, Parameters parameters = {});
  // Adds another result to the operator that was emitted last.
  Ref also_gives(Element element, const Shape& shape);
  Parameter list(std::string name, const std::vector<int64_t>& values, const Shape& shape = {},
                 Element element = Element::kUInt32);
  Parameter list(std::string name, const Dims& values) {
    return list(std::move(name), {values.begin(), values.end()}, {});
  }

  Ref constant(const Result<Tensor>& tensor);
  // A constant whose element i is `value_at(i)`.
  Ref table(Element element, const Shape& shape, const std::function<double(int64_t)>& value_at);
  Ref scalar(double value, Element element = Element::kFloat16);

  // Records why the NPU cannot take this, and returns a stand-in for the result.
  Ref refuse(std::string reason, const Shape& shape = {});
  bool failed() const { return error_.has_value(); }

 private:
  TensorIndex add_tensor(Element element, const Shape& shape, ConstantId constant = -1);
  TensorIndex resolve(const Ref& value);
  TensorIndex store(const Ref& value);
  Tensor allocate(const TensorType& type);

  ConstantPool& pool_;
  GraphSpec spec_;
  // Tensors by their source and shape. The source is a tensor's index or, negated, a constant's number.
  std::map<std::pair<int32_t, std::string>, TensorIndex> views_;
  std::vector<Ref> conditions_;
  std::string origin_;
  std::optional<Error> error_;
};

// Whether a float tensor has elements that fp16 cannot hold. If a node with one is accepted, it is a mask.
bool exceeds_half(const TensorView& tensor);

}  // namespace dragonet::qnn
