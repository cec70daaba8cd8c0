// The compiler's intermediate representation: a graph of nodes (operators) and values (tensors).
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
  std::shared_ptr<const StoredWeight> stored;  // Set in place of `constant` for a weight that is read on demand.
  // Only masks a softmax, so it may saturate. This is stored because a partition alone does not show it.
  bool is_mask = false;
  bool holds_fills = false;  // Marks a caller's additive mask, which is converted to fp16 through compressed_fill().
};

// The operands and the result of a comparison, ranking or rounding when PyTorch ran the example.
struct PyTorchDecision {
  std::vector<Tensor> operands;
  Tensor result;
};

// Where in the user's model a node came from.
struct Origin {
  std::string module, source;
  // Recorded only where sizes depend on data, and may be null even there.
  std::shared_ptr<const PyTorchDecision> decision;
};

// A guard is a range check on one operand or the result of a node, made in every run on an accelerator. The run fails
// with kOutOfRange unless all the elements are within `allowed`.
struct Guard {
  static constexpr int kResult = -1;

  int operand = kResult;
  ops::Interval allowed = ops::kEverything;
  bool by_magnitude = false;
};

// The precautions that an accelerator takes when it computes a node in fp16.
struct Safeguards {
  bool precise = false;  // Use a slower formula, whose error stays small even for a result near zero.
  // The node's operands are masks, and its result is just as good if they saturate.
  bool reads_masks = false;
  std::optional<Guard> required;  // A rewrite is correct only while this guard holds, so it is always among `guards`.
  std::vector<Guard> guards;
};

struct Node {
  Op op;
  ValueIds inputs, outputs;
  Origin origin;
  std::shared_ptr<const Quantization> quantization;  // Null for a node that computes in floats.
  Safeguards safeguards;
};

// Names a node for messages, as in "erfinv (in head.act, at model.py:12)".
std::string describe(const Node& node);

// Returns whether a node is a branch or a loop. Their bodies are separate, internal methods.
bool is_control(const Node& node);

// A functional graph. Each value is an input, a constant or the output of one node, and producers come before users.
struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;
  ValueIds inputs, outputs;

  ValueId add_value(Value value);
  ValueId add_input(const TensorType& type, bool dynamic = false);
  ValueId add_constant(const Tensor& tensor) { return add_value({tensor.type, tensor.bytes}); }
  // Returns a node with new output values. The caller must still insert it into `nodes`.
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
  // Returns a constant's data. A StoredWeight is read again on each call, and freed with the returned tensor.
  Tensor constant(ValueId id) const {
    return values[id].stored ? values[id].stored->read() : Tensor{type(id), values[id].constant.value_or(Bytes())};
  }
  // Returns how often each value is used as an operand or an output.
  std::vector<int> use_counts() const;
  double work(const Node& node) const { return node.op.work(types(node.inputs), types(node.outputs)); }
};

// Returns the node that produces each value, or null for an input or a constant.
std::vector<const Node*> producers_of(const Graph& graph);
// Returns, for each value, the indices of the nodes that read it.
std::vector<std::vector<int>> readers_of(const Graph& graph);

// Checks that each value is defined before its use, and that each node's outputs match its shape rule.
Status verify(const Graph& graph);

// Runs an operator's reference kernel.
Result<std::vector<Tensor>> evaluate(const Op& op, std::span<const Tensor> inputs);
// Runs the reference kernel of an operator that has one input and one output.
Result<Tensor> transformed(const Tensor& input, const Op& op);

}  // namespace dragonet
