#include "backends/cpu/compile/chains.h"

#include "backends/cpu/run/chain.h"
#include "ops/norm.h"
#include "ops/quantized.h"
#include "ops/quantized_tensors.h"

namespace dragonet::cpu {
namespace {

// A smaller image gives two threads too few rows each, and larger weights would not stay in a core's cache.
constexpr int64_t kLeastPixels = 192;
constexpr int64_t kLeastImageBytes = 32 << 10;
constexpr int64_t kMostWeightBytes = 512 << 10;

// Returns whether the node should run by rows. The convolutions that it excludes are faster with Winograd's algorithm,
// which needs whole images.
bool runs_by_rows(const Graph& graph, const Node& node) {
  const TensorType& result = graph.type(node.outputs[0]);
  if (result.rank() != 4 || result.elements() == 0 || result.shape[1] < 8) return false;
  // An fp16 step checks the range of its whole result.
  if (node.quantization && node.quantization->half) return false;
  const Op& op = node.op;
  if (const auto* conv = op.as<ops::IntegerConv>())
    return conv->groups > 1 || !conv->window.stride.all_are(1) || graph.type(node.inputs[0]).shape.back() < 16;
  if (ops::as_integer_layer(op) != nullptr || op.as<ops::QuantizedPool>() != nullptr ||
      op.as<ops::Requantize>() != nullptr || op.as<ops::ScaleChannels>() != nullptr)
    return true;
  if (result.dtype != DType::kFloat32) return false;
  if (op.as<ops::Pool>() != nullptr || op.as<ops::LayerNorm>() != nullptr) return true;
  if (op.as<ops::Linear>() != nullptr) return graph.is_constant(node.inputs[ops::kWeight]);
  const auto* conv = node.op.as<ops::Conv>();
  if (conv == nullptr || !graph.is_constant(node.inputs[ops::kWeight])) return false;
  const Shape& weight = graph.type(node.inputs[ops::kWeight]).shape;
  return conv->groups > 1 || !conv->window.stride.all_are(1) || weight.slice(1, 3).all_are(1) || weight.back() < 16;
}

int64_t weight_bytes(const Graph& graph, const Node& node) {
  return node.inputs.size() > ops::kWeight && graph.is_constant(node.inputs[ops::kWeight])
             ? graph.type(node.inputs[ops::kWeight]).bytes()
             : 0;
}

// Returns the bytes in one image of the node's result if the node can be chained to the next, and 0 otherwise.
int64_t saved_bytes(const Graph& graph, std::span<const int> uses, size_t index) {
  if (index + 1 >= graph.nodes.size()) return 0;
  const Node& node = graph.nodes[index];
  const Node& next = graph.nodes[index + 1];
  const ValueId link = node.outputs[0];
  const TensorType& image = graph.type(link);
  // An integer convolution first quantizes a float input as a whole.
  const bool needs_all = next.op.as<ops::IntegerConv>() != nullptr && image.dtype == DType::kFloat32;
  if (!runs_by_rows(graph, node) || !runs_by_rows(graph, next) || needs_all || uses[link] != 1 ||
      next.inputs[0] != link || next.inputs.size() > Chain::kMostInputs)
    return 0;
  const int64_t bytes = image.bytes() / image.shape[0];
  return bytes >= kLeastImageBytes && image.shape[1] * image.shape[2] >= kLeastPixels ? bytes : 0;
}

}  // namespace

// The largest images are linked first, so that a long run of layers is cut where its images are small.
std::vector<bool> find_chains(const Graph& graph) {
  std::vector<bool> feeds(graph.nodes.size());
  if (graph.is_dynamic()) return feeds;
  const std::vector<int> uses = graph.use_counts();
  std::vector<std::pair<int64_t, size_t>> links;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    if (const int64_t bytes = saved_bytes(graph, uses, i); bytes > 0) links.emplace_back(-bytes, i);
  }
  std::ranges::sort(links);
  for (const auto& [bytes, index] : links) {
    size_t first = index;
    size_t last = index + 1;
    while (first > 0 && feeds[first - 1]) --first;
    while (feeds[last]) ++last;
    int64_t weights = 0;
    for (size_t i = first; i <= last; ++i) weights += weight_bytes(graph, graph.nodes[i]);
    feeds[index] = last - first < Chain::kMostSteps && weights <= kMostWeightBytes;
  }
  return feeds;
}

}  // namespace dragonet::cpu
