#include "compiler/quantize/rotate_stream.h"

#include "compiler/passes/passes.h"
#include "compiler/quantize/residual_stream.h"
#include "compiler/quantize/rotation.h"
#include "ops/matmul.h"

namespace dragonet::quantize {
namespace {

// Gives all graphs the same object for the same rotated weight, so that it is rounded and stored once.
class StreamRotator {
 public:
  explicit StreamRotator(Rotation rotation) : rotation_(std::move(rotation)) {}

  Status rotate(Graph& graph, const ResidualStream& stream) {
    DGN_TRY(fold_into_weights(graph, stream));
    DGN_TRY(rotate_ends(graph, stream));
    return passes::canonicalize(graph);
  }

 private:
  using Stored = std::shared_ptr<const StoredWeight>;

  // A reader's weight has the gains of its norm, and a writer's has none.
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

  Status rotate_ends(Graph& graph, const ResidualStream& stream) const {
    std::vector<Node> nodes = std::exchange(graph.nodes, {});
    ValueId entered = -1;
    ValueId left = -1;
    for (int index = 0; index < std::ssize(nodes); ++index) {
      Node& node = nodes[index];
      const bool is_inside = stream.links.contains(index) || stream.norms.contains(index);
      if (is_inside && entered < 0 && std::ranges::count(node.inputs, stream.entry) > 0) {
        DGN_LET(entered, rotation_.add_nodes(graph, stream.entry, false));
      }
      std::ranges::replace(node.inputs, is_inside ? stream.entry : stream.exit, is_inside ? entered : left);
      const bool makes_exit = node.outputs[0] == stream.exit;
      graph.nodes.push_back(std::move(node));
      if (!makes_exit) continue;
      DGN_LET(left, rotation_.add_nodes(graph, stream.exit, true));
    }
    std::ranges::replace(graph.outputs, stream.exit, left);
    return {};
  }

  Rotation rotation_;
  std::map<std::pair<Stored, std::vector<float>>, Stored> weights_;
};

}  // namespace

Status rotate_residual_stream(Model& model, const Target& target, int threads) {
  if (!target.precision.is_integer()) return {};
  std::vector<std::pair<Graph*, ResidualStream>> streams;
  for (Method& method : model.methods) {
    if (method.recipe.stage_of != method.signature) continue;
    std::optional<ResidualStream> stream = find_residual_stream(method.graph);
    // The graphs share their weights and ranges, so either all are rotated or none.
    if (!stream) return {};
    streams.emplace_back(&method.graph, std::move(*stream));
  }
  if (streams.empty()) return {};
  DGN_LET(Rotation rotation, Rotation::of(streams[0].second.width, *target.cpu->matrix_loops(), threads));
  StreamRotator rotator(std::move(rotation));
  for (const auto& [graph, stream] : streams) DGN_TRY(rotator.rotate(*graph, stream));
  return {};
}

}  // namespace dragonet::quantize
