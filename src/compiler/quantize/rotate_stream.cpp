#include "compiler/quantize/rotate_stream.h"

#include "compiler/passes/passes.h"
#include "compiler/quantize/residual_stream.h"
#include "compiler/quantize/rotation.h"
#include "ops/binary.h"
#include "ops/matmul.h"
#include "ops/movement.h"

namespace dragonet::quantize {
namespace {

constexpr std::string_view kRotationModule = "residual_rotation";

// All graphs get the same object for the same rotated weight, so that it is quantized and stored once.
class StreamRotator {
 public:
  explicit StreamRotator(Rotation rotation) : rotation_(std::move(rotation)) {}

  Status rotate(Method& method, const ResidualStream& stream) {
    Graph& graph = method.graph;
    const ValueId last_gains = graph.nodes[stream.last_norm].inputs[1];
    DGN_TRY(fold_into_weights(graph, stream));
    DGN_TRY(rotate_ends(graph, stream, last_gains));
    // The CPU has the embeddings and receives the result anyway, and an NPU is slow at such small matmuls.
    method.recipe.on_cpu.emplace_back(kRotationModule);
    return passes::canonicalize(graph);
  }

 private:
  using Stored = std::shared_ptr<const StoredWeight>;

  // `gains` holds the norm's gains for a layer that reads the stream, and is empty for a layer that writes to it.
  void rotate_weight(Graph& graph, Node& linear, const std::vector<float>& gains) {
    const Stored plain = graph.values[linear.inputs[ops::kWeight]].stored;
    Stored& rotated = weights_[{plain, gains}];
    if (!rotated) {
      rotated = std::make_shared<StoredWeight>(plain->type().shape, [plain, gains, rotation = rotation_] {
        const Result<Tensor> result =
            gains.empty() ? rotation.of_columns(plain->read()) : rotation.of_rows(plain->read(), gains);
        if (!result.ok()) throw std::bad_alloc();
        return *result;
      });
    }
    linear.inputs[ops::kWeight] = graph.add_value({.type = rotated->type(), .stored = rotated});
  }

  Status fold_into_weights(Graph& graph, const ResidualStream& stream) {
    for (const auto& [reader, norm] : stream.readers) {
      const Tensor gains = graph.constant(graph.nodes[norm].inputs[1]);
      rotate_weight(graph, graph.nodes[reader], {gains.view().as<float>(), gains.view().as<float>() + stream.width});
    }
    DGN_LET(const Tensor ones, Tensor::allocate({DType::kFloat32, {stream.width}}));
    std::fill_n(ones.view().as<float>(), stream.width, 1.0F);
    for (const int norm : stream.norms) graph.nodes[norm].inputs[1] = graph.add_constant(ones);
    for (const int writer : stream.writers) {
      Node& linear = graph.nodes[writer];
      rotate_weight(graph, linear, {});
      DGN_LET(const Tensor bias, rotation_.of_columns(graph.constant(linear.inputs[ops::kBias])));
      linear.inputs[ops::kBias] = graph.add_constant(bias);
    }
    return {};
  }

  Status rotate_ends(Graph& graph, const ResidualStream& stream, ValueId last_gains) const {
    const Origin origin{std::string(kRotationModule)};
    std::vector<Node> nodes = std::exchange(graph.nodes, {});
    const ValueId normalized = nodes[stream.last_norm].outputs[0];
    DGN_LET(const ValueId entered, rotation_.add_nodes(graph, stream.entry, false, origin));
    ValueId restored = -1;
    ValueId scaled = -1;
    // The CPU reads each of this norm's results anyway, and an NPU is slow at norms.
    nodes[stream.last_norm].origin = origin;
    for (Node& node : nodes) {
      std::ranges::replace(node.inputs, stream.entry, entered);
      std::ranges::replace(node.inputs, normalized, restored);
      // A reshape at either end runs on the CPU with the rotation, so that the NPU's part starts and ends in integers.
      // So does a constant factor on the result, which would otherwise be an NPU partition by itself.
      const bool scales_result =
          node.op.name() == "mul" && node.inputs[0] == restored && graph.is_constant(node.inputs[1]);
      if (scales_result) scaled = node.outputs[0];
      const auto is_end = [&](ValueId id) { return id == entered || id == restored || id == scaled; };
      if (scales_result || (node.op.as<ops::Reshape>() != nullptr && is_end(node.inputs[0]))) node.origin = origin;
      if (graph.nodes.emplace_back(std::move(node)).outputs[0] != normalized) continue;
      DGN_LET(restored, rotation_.add_nodes(graph, normalized, true, origin));
      DGN_LET(restored, graph.add(ops::Binary{"mul"}, {restored, last_gains}, origin));
    }
    std::ranges::replace(graph.outputs, normalized, restored);
    return {};
  }

  Rotation rotation_;
  std::map<std::pair<Stored, std::vector<float>>, Stored> weights_;
};

}  // namespace

Status rotate_residual_stream(Model& model, const Target& target, int threads) {
  if (!target.precision.is_integer()) return {};
  std::vector<std::pair<Method*, ResidualStream>> streams;
  for (Method& method : model.methods) {
    if (method.recipe.stage_of != method.signature) continue;
    std::optional<ResidualStream> stream = find_residual_stream(method.graph);
    // The graphs share their weights and ranges, so either all are rotated or none.
    if (!stream) return {};
    streams.emplace_back(&method, std::move(*stream));
  }
  if (streams.empty()) return {};
  DGN_LET(Rotation rotation, Rotation::of(streams[0].second.width, *target.cpu->matrix_loops(), threads));
  StreamRotator rotator(std::move(rotation));
  for (const auto& [method, stream] : streams) DGN_TRY(rotator.rotate(*method, stream));
  return {};
}

}  // namespace dragonet::quantize
