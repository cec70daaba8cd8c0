#include "backends/qnn/compile/rewrites.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/norm.h"

namespace dragonet::qnn {
namespace {

// Returns the encoding with the same range in 16 bits.
Encoding widened(const Encoding& narrow) {
  return narrow.bits == 8 ? Encoding{16, narrow.scale / 256, narrow.zero * 256} : narrow;
}

class SoftmaxWidener {
 public:
  explicit SoftmaxWidener(Graph& graph)
      : graph_(graph), uses_(graph.use_counts()), producers_(producers_of(graph)), readers_(readers_of(graph)) {}

  void widen(Node& softmax) {
    annotate(softmax, {widened(softmax.quantization->input(0))}, kSoftmaxEncoding);
    Node* source = producer(softmax.inputs[0]);
    for (; source != nullptr && (source->op.name() == "add" || source->op.name() == "mul");
         source = producer(source->inputs[0])) {
      const Quantization narrow = *source->quantization;
      annotate(*source, {widened(narrow.input(0)), widened(narrow.input(1))}, widened(narrow.output));
    }
    if (is_8_bit_matmul(source)) widen_matmul(*source, widened(source->quantization->input(0)));
    if (Node* user = reader(softmax.outputs[0]); is_8_bit_matmul(user)) widen_matmul(*user, kSoftmaxEncoding);
  }

 private:
  static void annotate(Node& node, std::vector<Encoding> inputs, const Encoding& output) {
    node.quantization = std::make_shared<Quantization>(Quantization{std::move(inputs), output});
  }

  static bool is_plain_reshape(const Node& node) { return node.op.as<ops::Reshape>() != nullptr && !node.quantization; }

  bool is_8_bit_matmul(const Node* node) const {
    return node != nullptr && node->op.as<ops::MatMul>() != nullptr && node->quantization->input(0).bits == 8 &&
           node->quantization->input(1).bits == 8 && !graph_.is_constant(node->inputs[0]) &&
           !graph_.is_constant(node->inputs[1]);
  }

  // Every NPU multiplies 16 bits by 8.
  static void widen_matmul(Node& node, const Encoding& first) {
    annotate(node, {first, node.quantization->input(1)}, widened(node.quantization->output));
  }

  // Returns the quantized node that computes a value with a single use, looking through reshapes, or null.
  Node* producer(ValueId id) {
    if (uses_[id] != 1 || producers_[id] == nullptr) return nullptr;
    Node& node = graph_.nodes[producers_[id] - graph_.nodes.data()];
    if (is_plain_reshape(node)) return producer(node.inputs[0]);
    return node.quantization ? &node : nullptr;
  }

  // Returns a value's only user if that is quantized and takes the value as its first operand, or null.
  Node* reader(ValueId id) {
    if (uses_[id] != 1 || readers_[id].empty()) return nullptr;
    Node& node = graph_.nodes[readers_[id][0]];
    if (is_plain_reshape(node)) return reader(node.outputs[0]);
    return node.quantization && node.inputs[0] == id ? &node : nullptr;
  }

  Graph& graph_;
  std::vector<int> uses_;
  std::vector<const Node*> producers_;
  std::vector<std::vector<int>> readers_;
};

}  // namespace

void widen_softmaxes(Graph& graph, const Tactics& tactics) {
  SoftmaxWidener widener(graph);
  for (Node& node : graph.nodes) {
    const auto* softmax = node.op.as<ops::Softmax>();
    if (softmax == nullptr || softmax->logarithm || !node.quantization || node.quantization->input(0).bits != 8)
      continue;
    const bool is_long = graph.type(node.inputs[0]).shape[softmax->axis] >= kManyKeys;
    if (is_long ? tactics.widen_long_softmax : tactics.widen_short_softmax) widener.widen(node);
  }
}

}  // namespace dragonet::qnn
