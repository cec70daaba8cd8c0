#include "backends/qnn/compile/rewrites.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/norm.h"

namespace dragonet::qnn {
namespace {

// The same range in 16 bits.
Encoding widened(const Encoding& narrow) {
  return narrow.bits == 8 ? Encoding{16, narrow.scale / 256, narrow.zero * 256} : narrow;
}

class SoftmaxWidener {
 public:
  explicit SoftmaxWidener(Graph& graph)
      : graph_(graph), uses_(graph.use_counts()), producers_(producers_of(graph)), readers_(readers_of(graph)) {}

  void widen(Node& softmax) {
    constexpr Encoding kWeights{16, 0x1p-16, 0};
    round(softmax, {widened(softmax.quantization->input(0))}, kWeights);
    Node* source = producer(softmax.inputs[0]);
    for (; source != nullptr && (source->op.name() == "add" || source->op.name() == "mul");
         source = producer(source->inputs[0])) {
      const Quantization narrow = *source->quantization;
      round(*source, {widened(narrow.input(0)), widened(narrow.input(1))}, widened(narrow.output));
    }
    if (is_narrow_product(source)) widen_product(*source, widened(source->quantization->input(0)));
    if (Node* user = reader(softmax.outputs[0]); is_narrow_product(user)) widen_product(*user, kWeights);
  }

 private:
  static void round(Node& node, std::vector<Encoding> inputs, const Encoding& output) {
    node.quantization = std::make_shared<Quantization>(Quantization{std::move(inputs), output});
  }

  static bool is_plain_reshape(const Node& node) { return node.op.as<ops::Reshape>() != nullptr && !node.quantization; }

  bool is_narrow_product(const Node* node) const {
    return node != nullptr && node->op.as<ops::MatMul>() != nullptr && node->quantization->input(0).bits == 8 &&
           node->quantization->input(1).bits == 8 && !graph_.is_constant(node->inputs[0]) &&
           !graph_.is_constant(node->inputs[1]);
  }

  // Every NPU multiplies 16 bits by 8.
  static void widen_product(Node& product, const Encoding& first) {
    round(product, {first, product.quantization->input(1)}, widened(product.quantization->output));
  }

  // The integer node that computes a value for one use.
  Node* producer(ValueId id) {
    if (uses_[id] != 1 || producers_[id] == nullptr) return nullptr;
    Node& node = graph_.nodes[producers_[id] - graph_.nodes.data()];
    if (is_plain_reshape(node)) return producer(node.inputs[0]);
    return node.quantization ? &node : nullptr;
  }

  // The one integer node that uses a value, as its first operand.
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
