#include "compiler/check/layer_check.h"

#include <numeric>

#include "compiler/assemble/assembler.h"
#include "compiler/graph/layers.h"
#include "compiler/trial/accuracy.h"
#include "ops/movement.h"

namespace dragonet {
namespace {

// This is one block of channels on the NPU.
constexpr int64_t kSampledChannels = 32;

// Returns a copy of the graph in which each large layer computes only its first channels, into a new output. The copy
// is only for running nodes alone. Faults in a layer mostly come from its window and its input, which are unchanged.
Result<Graph> with_slim_layers(Graph graph) {
  constexpr double kLargeWork = 5e7;
  for (Node& node : graph.nodes) {
    const bool grouped =
        any_conv(node.op) != nullptr && graph.type(node.inputs[0]).shape[1] != graph.type(node.inputs[1]).shape[1];
    if (!is_layer(node.op) || grouped || graph.work(node) < kLargeWork || graph.is_dynamic(node)) continue;
    ValueIds inputs = node.inputs;
    const auto is_sliceable = [&](ValueId id) {
      return graph.is_constant(id) && graph.type(id).shape[0] > kSampledChannels;
    };
    if (!std::ranges::all_of(std::span(inputs).subspan(1), is_sliceable)) continue;
    for (ValueId& id : std::span(inputs).subspan(1)) {
      DGN_LET(const Tensor rows, transformed(graph.constant(id), ops::Slice{0, 0, kSampledChannels}));
      id = graph.add_constant(rows);
    }
    std::shared_ptr<Quantization> quantization =
        node.quantization ? std::make_shared<Quantization>(*node.quantization) : nullptr;
    if (quantization && quantization->weight)
      quantization->weight = std::make_shared<QuantizedWeight>(quantization->weight->first_rows(kSampledChannels));
    DGN_LET(node, graph.make_node(node.op, inputs, node.origin));
    node.quantization = quantization;
    graph.outputs.push_back(node.outputs[0]);
  }
  return graph;
}

// Returns the axis sizes that may be cropped: those along which a node treats each position separately or through a
// window. That is every axis but the channels, which `with_channels` includes too.
std::set<int64_t> sizes_to_crop(const Graph& graph, const Node& node, int64_t length, bool with_channels) {
  const Shape& shape = graph.type(node.inputs[0]).shape;
  const bool is_image = any_conv(node.op) != nullptr || (shape.size() == 4 && node.op.is(Family::kElementwise));
  std::set<int64_t> sizes;
  std::ranges::copy_if(shape, std::inserter(sizes, sizes.end()), [&](int64_t size) { return size > length; });
  // Attention's keys may be far more than its queries.
  if (node.op.as<ops::Attention>() != nullptr && graph.type(node.inputs[1]).shape[2] > length)
    sizes.insert(graph.type(node.inputs[1]).shape[2]);
  // A convolution's channel count stays in the set, since an image may be just as wide. cropped() spares that axis.
  if (!with_channels && !shape.empty() && any_conv(node.op) == nullptr) sizes.erase(is_image ? shape[1] : shape.back());
  return sizes;
}

Result<Tensor> cropped(Tensor tensor, const std::set<int64_t>& sizes, int64_t length, int64_t kept_axis) {
  for (int64_t axis = 0; axis < tensor.type.rank(); ++axis) {
    const int64_t size = tensor.type.shape[axis];
    if (axis == kept_axis || !sizes.contains(size)) continue;
    DGN_LET(tensor, transformed(tensor, ops::Slice{axis, (size - length) / 2, length}));
  }
  return tensor;
}

class LayerChecker {
 public:
  LayerChecker(const Tracer& tracer, const Tensors& inputs, Graph slim, const Assignment& assignment)
      : tracer_(tracer),
        graph_(tracer.method.graph),
        inputs_(inputs),
        slim_(std::move(slim)),
        masks_(tolerates_saturation(graph_)),
        assignment_(assignment) {}

  Result<LayersChecked> run(double seconds) {
    NodeIds sample = choose_sample(seconds);
    DGN_TRY(trace(sample, true));
    std::erase_if(sample, [&](int index) { return !can_judge_whole(index); });
    LayersChecked checked{{}, std::ssize(sample), std::ssize(originals_)};
    std::set<int> tried(sample.begin(), sample.end());
    tried.insert(originals_.begin(), originals_.end());
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      if (computes(index) && !tried.contains(index)) checked.untried.push_back(index);
    }
    DGN_LET(checked.diagnosis, try_at_full_size(sample));
    // A crop has other shapes, and so may hit a fault that the model does not. Its failures are confirmed at full size.
    NodeIds all(originals_.size());
    std::iota(all.begin(), all.end(), 0);
    const FaultFinder finder(crops_, tracer_.target, tracer_.runner, &crop_values_);
    DGN_LET(const Diagnosis of_crops, finder.search_each(all));
    NodeIds doubted;
    for (const auto& [index, reason] : of_crops.at_fault) doubted.push_back(originals_[index]);
    if (doubted.empty()) return checked;
    DGN_TRY(trace(doubted, false));
    DGN_LET(Diagnosis confirmed, try_at_full_size(doubted));
    checked.diagnosis.at_fault.merge(confirmed.at_fault);
    return checked;
  }

 private:
  double seconds_for(const Graph& graph, const Node& node) const {
    return tracer_.target.accelerator->seconds_to_run(graph, node);
  }

  // A node that only moves elements behaves the same for any values, so it does not count as computing.
  bool computes(int index) const {
    const Node& node = graph_.nodes[index];
    return assignment_.accelerated[index] && !node.op.traits().moved.has(0) && !node.inputs.empty();
  }

  // Chooses one node of each kind and shape, cheapest first, until `seconds` is used up.
  NodeIds choose_sample(double seconds) {
    std::vector<std::pair<double, int>> candidates;
    std::set<std::string> seen;
    for (int index = 0; index < std::ssize(slim_.nodes); ++index) {
      const Node& node = slim_.nodes[index];
      if (assignment_.accelerated[index] && seen.insert(signature(slim_, node)).second)
        candidates.emplace_back(seconds_for(slim_, node), index);
    }
    std::ranges::sort(candidates);
    NodeIds sample;
    for (const auto& [own, index] : candidates) {
      seconds -= own;
      if (seconds >= 0) sample.push_back(index);
    }
    return sample;
  }

  // Runs the graph, and keeps the values of the nodes in `whole`. With `crops_others`, it makes a crop of every other
  // node.
  Status trace(const NodeIds& whole, bool crops_others) {
    const Tracer::Call call{inputs_};
    const auto watch = [&](const Node* node, std::span<const Tensors> values) -> Status {
      if (node == nullptr) return {};
      const auto index = static_cast<int>(node - graph_.nodes.data());
      if (std::ranges::count(whole, index) > 0) return keep(index, values[0]);
      return crops_others && computes(index) ? add_crop(index, values[0]) : Status();
    };
    DGN_TRY(tracer_.run_together({&call, 1}, watch));
    return {};
  }

  Status keep(int index, const Tensors& values) {
    const Node& node = graph_.nodes[index];
    for (const ValueIds* ids : {&node.inputs, &node.outputs}) {
      for (const ValueId id : *ids) {
        if (!graph_.is_constant(id)) values_[id] = values[id];
      }
    }
    const ValueId part = slim_.nodes[index].outputs[0];
    if (part == node.outputs[0]) return {};
    DGN_LET(values_[part],
            transformed(values[node.outputs[0]], ops::Slice{channel_axis(graph_, node), 0, kSampledChannels}));
    return {};
  }

  // Values too small for fp16 have proved harmless, and have too few digits to judge an operator by.
  bool can_judge(const Node& node, const Tensor& result) const {
    return node.quantization || masks_[node.outputs[0]] || !outside_fp16_range(result.view());
  }

  bool can_judge_whole(int index) { return can_judge(graph_.nodes[index], values_[graph_.nodes[index].outputs[0]]); }

  Result<Diagnosis> try_at_full_size(NodeIds nodes) {
    std::erase_if(nodes, [&](int index) { return !can_judge_whole(index); });
    return FaultFinder(slim_, tracer_.target, tracer_.runner, &values_).search_each(nodes);
  }

  // Adds the first crop in kCrops that the operator accepts. The node stays uncropped only if that is quick. Cropping
  // the channels is the last resort, since it changes what the node sums over.
  Status add_crop(int index, const Tensors& values) {
    constexpr double kMostSeconds = 0.02;
    const Node& node = slim_.nodes[index];
    constexpr std::array<std::pair<int64_t, bool>, 5> kCrops = {
        {{8, false}, {32, false}, {kMaxElements, false}, {32, true}, {256, true}}};
    for (const auto& [length, with_channels] : kCrops) {
      const std::set<int64_t> sizes = sizes_to_crop(slim_, node, length, with_channels);
      if (sizes.empty() && seconds_for(slim_, node) > kMostSeconds) continue;
      Tensors operands;
      for (const ValueId id : node.inputs) {
        const bool is_parameter = slim_.is_constant(id) && !node.op.is(Family::kElementwise) &&
                                  !node.op.traits().saturable.has(operands.size());
        const Tensor own = slim_.is_constant(id) ? slim_.constant(id) : values[id];
        DGN_LET(operands.emplace_back(),
                is_parameter ? own : cropped(own, sizes, length, any_conv(node.op) != nullptr ? 1 : -1));
      }
      if (node.op.infer(schema::types_of(operands)).ok()) return add_to_crops(index, operands);
    }
    return {};
  }

  // This uses the CPU backend, since the reference kernels would take too long for a layer.
  Result<Tensors> run_on_cpu(const Op& op, const Tensors& operands) const {
    Graph graph;
    ValueIds inputs = {graph.add_input(operands[0].type)};
    for (const Tensor& operand : std::span(operands).subspan(1)) inputs.push_back(graph.add_constant(operand));
    DGN_TRY(graph.add(op, inputs));
    graph.outputs = graph.nodes[0].outputs;
    DGN_LET(const ProgramFile file, assemble_graph(std::move(graph), tracer_.target, false));
    return tracer_.runner.run_here(file, 0, {operands[0]});
  }

  Status add_to_crops(int index, const Tensors& operands) {
    const Node& node = slim_.nodes[index];
    DGN_LET(const Tensors results, run_on_cpu(node.op, operands));
    if (!can_judge(graph_.nodes[index], results[0])) return {};
    ValueIds inputs;
    for (size_t i = 0; i < operands.size(); ++i) {
      const bool is_constant = slim_.is_constant(node.inputs[i]);
      const ValueId id =
          inputs.emplace_back(is_constant ? crops_.add_constant(operands[i]) : crops_.add_input(operands[i].type));
      if (!is_constant) crop_values_[id] = operands[i];
    }
    DGN_TRY(crops_.add(node.op, inputs, node.origin));
    Node& crop = crops_.nodes.back();
    crop.quantization = node.quantization;
    crop.safeguards.precise = node.safeguards.precise;
    for (size_t i = 0; i < results.size(); ++i) {
      crop_values_[crops_.outputs.emplace_back(crop.outputs[i])] = results[i];
      crops_.values[crop.outputs[i]].is_mask = masks_[graph_.nodes[index].outputs[i]];
    }
    originals_.push_back(index);
    return {};
  }

  const Tracer& tracer_;
  const Graph& graph_;
  const Tensors& inputs_;
  Graph slim_;
  std::vector<bool> masks_;
  const Assignment& assignment_;
  FaultFinder::Values values_;
  Graph crops_;  // Holds all the crops, each with separate inputs and outputs.
  FaultFinder::Values crop_values_;
  NodeIds originals_;  // For each node of `crops_`, the index of the node that it was cropped from.
};

}  // namespace

Result<LayersChecked> check_layers(const Tracer& tracer, const Tensors& inputs, double seconds,
                                   const Assignment& assignment) {
  DGN_LET(Graph slim, with_slim_layers(tracer.method.graph));
  return LayerChecker(tracer, inputs, std::move(slim), assignment).run(seconds);
}

}  // namespace dragonet
