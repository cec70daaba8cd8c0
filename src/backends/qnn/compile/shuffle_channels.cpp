#include <map>

#include "backends/qnn/compile/rewrites.h"
#include "compiler/graph/rewriter.h"
#include "ops/movement.h"

namespace dragonet::qnn {
namespace {

class ChannelPicker {
 public:
  Status visit(Rewriter& rewriter, const Node& node) {
    const std::optional<Picked> picked =
        node.op.as<ops::Slice>() != nullptr ? part_of_shuffle(node) : shuffle_ending_in(rewriter, node);
    if (!picked) return {};
    const TensorType image = rewriter.graph().type(picked->image);
    const int64_t outputs = std::ssize(picked->channels);
    DGN_LET(const Tensor weight, Tensor::allocate({image.dtype, {outputs, image.shape[1], 1, 1}}));
    DGN_LET(const Tensor quantized, Tensor::allocate({DType::kInt8, {outputs, 1, 1, image.shape[1]}}));
    for (int64_t row = 0; row < outputs; ++row) {
      weight.view().set(row * image.shape[1] + picked->channels[row], 1);
      quantized.view().set(row * image.shape[1] + picked->channels[row], kOne);
    }
    Node like = node;
    if (node.quantization) {
      const Encoding& encoding = node.quantization->output;
      const QuantizedWeight ones{
          8, quantized, std::vector<float>(outputs, 1.0F / kOne), {}, std::vector<float>(outputs)};
      like.quantization =
          std::make_shared<Quantization>(Quantization{{encoding}, encoding, std::make_shared<QuantizedWeight>(ones)});
    }
    DGN_LET(const ValueId bias, rewriter.filled({image.dtype, {outputs}}, 0));
    DGN_LET(const ValueId result, rewriter.emit(ops::Conv{{{1, 1}, {1, 1}, {0, 0}, {0, 0}}},
                                                {picked->image, rewriter.constant(weight), bias}, &like));
    picked_[result] = *picked;
    return rewriter.replace({result});
  }

 private:
  // The quantized value of a weight of 1. A power of two makes the scale exact.
  static constexpr int kOne = 64;

  // A value whose channels are a selection of an image's channels.
  struct Picked {
    ValueId image;
    std::vector<int64_t> channels;
  };

  // A shuffle splits the channels into groups, swaps those two axes, and merges them again.
  static std::optional<Picked> shuffle_ending_in(const Rewriter& rewriter, const Node& merge) {
    // The weight grows with the square of the channels, and must be worth its bytes.
    constexpr int64_t kMostChannelsForPixel = 24;
    const Graph& graph = rewriter.graph();
    if (merge.op.as<ops::Reshape>() == nullptr) return std::nullopt;
    const Node* swap = rewriter.producer(merge.inputs[0]);
    const auto* transpose = swap != nullptr ? swap->op.as<ops::Transpose>() : nullptr;
    if (transpose == nullptr || (transpose->order != Dims{0, 2, 1, 3, 4} && transpose->order != Dims{0, 2, 1, 3}))
      return std::nullopt;
    const Node* split = rewriter.producer(swap->inputs[0]);
    if (split == nullptr || split->op.as<ops::Reshape>() == nullptr) return std::nullopt;
    const TensorType& image = graph.type(split->inputs[0]);
    const Shape& groups = graph.type(split->outputs[0]).shape;
    if (image != graph.type(merge.outputs[0]) || image.rank() != 4 || !is_float(image.dtype) ||
        groups[0] != image.shape[0] || groups[1] * groups[2] != image.shape[1] ||
        image.shape[1] > kMostChannelsForPixel * image.shape[2] * image.shape[3] ||
        graph.values[merge.outputs[0]].is_mask)
      return std::nullopt;
    Picked picked{split->inputs[0]};
    for (int64_t i = 0; i < image.shape[1]; ++i) picked.channels.push_back(i % groups[1] * groups[2] + i / groups[1]);
    return picked;
  }

  std::optional<Picked> part_of_shuffle(const Node& node) const {
    const ops::Slice& slice = *node.op.as<ops::Slice>();
    const auto whole = picked_.find(node.inputs[0]);
    if (whole == picked_.end() || slice.axis != 1 || slice.length == 0) return std::nullopt;
    Picked part{whole->second.image};
    for (int64_t i = 0; i < slice.length; ++i)
      part.channels.push_back(whole->second.channels[slice.start + i * slice.step]);
    return part;
  }

  std::map<ValueId, Picked> picked_;
};

}  // namespace

Status shuffle_by_convs(Graph& graph) {
  ChannelPicker picker;
  return Rewriter::run(graph, "shuffle by convolutions",
                       [&](Rewriter& rewriter, const Node& node) { return picker.visit(rewriter, node); });
}

}  // namespace dragonet::qnn
