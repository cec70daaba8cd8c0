#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/graph/precision.h"
#include "compiler/graph/stored_weight.h"
#include "ops/op.h"

namespace dragonet {

using ValueId = int32_t;
using ValueIds = std::vector<ValueId>;

struct Value {
  TensorType type;
  std::optional<Bytes> constant;
  bool dynamic = false;  // The shape varies from run to run. `type` has an example's, on which no pass may rely.
  std::shared_ptr<const StoredWeight> stored;  // In place of `constant`.
  bool is_mask = false;      // Set once it is known to tolerate saturation, which a partition alone cannot tell.
  bool holds_fills = false;  // It is a caller's additive mask, which enters fp16 through compressed_fill().
};

// What a comparison, a ranking or a rounding had and gave when PyTorch ran the example.
struct PyTorchsDecision {
  std::vector<Tensor> operands;
  Tensor result;
};

// Where in the user's model a node came from.
struct Origin {
  std::string module, source;
  std::shared_ptr<const PyTorchsDecision> decision;  // Only where sizes depend on data, and may be null there too.
};

// A test that an accelerator makes in each run. The run fails with kOutOfRange unless all the elements are allowed.
struct Guard {
  static constexpr int kResult = -1;

  int operand = kResult;
  ops::Interval allowed = ops::kEverything;
  bool by_magnitude = false;
};

// What an accelerator does for a node in fp16, beyond computing it in the quickest way.
struct Safeguards {
  bool precise = false;  // It takes a slower formula, whose error stays small beside a result near zero.
  // Its operands are masks, and its result serves as well if they saturate.
  bool reads_masks = false;
  std::optional<Guard> required;  // A rewrite is right only where this holds, so it is always among the guards.
  std::vector<Guard> guards;
};

struct Node {
  Op op;
  ValueIds inputs, outputs;
  Origin origin;
  std::shared_ptr<const Quantization> quantization;  // Null for a node that computes in floats.
  Safeguards safeguards;
};

// "erfinv (in head.act, at model.py:12)"
std::string describe(const Node& node);

// Whether a node is a branch or a loop, whose parts are methods of their own.
bool is_control(const Node& node);

// A functional graph. Each value is an input, a constant or the output of one node, and producers come before users.
struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;
  ValueIds inputs, outputs;

  ValueId add_value(Value value);
  ValueId add_input(const TensorType& type, bool dynamic = false);
  ValueId add_constant(const Tensor& tensor) { return add_value({tensor.type, tensor.bytes}); }
  // A node with new output values, which the caller has yet to place.
  Result<Node> make_node(Op op, ValueIds operands, Origin origin);
  // Appends a node, and returns its first output.
  Result<ValueId> add(Op op, ValueIds operands, Origin origin = {});

  const TensorType& type(ValueId id) const { return values[id].type; }
  Types types(std::span<const ValueId> ids) const;
  bool is_constant(ValueId id) const { return values[id].constant || values[id].stored; }
  bool is_dynamic(ValueId id) const { return values[id].dynamic; }
  bool is_dynamic(const Node& node) const;
  bool is_dynamic() const;
  bool is_quantized() const;
  // A stored weight is read anew, and lasts only as long as the result.
  Tensor constant(ValueId id) const {
    return values[id].stored ? values[id].stored->read() : Tensor{type(id), values[id].constant.value_or(Bytes())};
  }
  // How often each value is an operand or an output.
  std::vector<int> use_counts() const;
  double work(const Node& node) const { return node.op.work(types(node.inputs), types(node.outputs)); }
};

// For each value, the node that makes it. Null for inputs and constants.
std::vector<const Node*> producers_of(const Graph& graph);
// For each value, the positions of the nodes that read it.
std::vector<std::vector<int>> readers_of(const Graph& graph);

// Checks the order of definitions, and every node against its shape rule.
Status verify(const Graph& graph);

// Runs an operator's reference kernel.
Result<std::vector<Tensor>> evaluate(const Op& op, std::span<const Tensor> inputs);
// The same, for one input and one output.
Result<Tensor> transformed(const Tensor& input, const Op& op);

}  // namespace dragonet
