// Rewrites of grouped convolutions and of stems, which the NPU computes faster in parts or on padded images.
#include "backends/qnn/compile/rewrites.h"
#include "compiler/graph/layers.h"
#include "compiler/graph/rewriter.h"
#include "ops/movement.h"

namespace dragonet::qnn {
namespace {

// A weight element's position: output channel, input channel, row and column.
using Tap = std::array<int64_t, 4>;
// Maps a tap of a new weight to the tap of the old weight that it copies, or to nothing for a zero.
using TapSource = std::function<std::optional<Tap>(Tap)>;

// Builds a new weight from `old`. `shape` is in PyTorch's axis order, and both weights are stored with their axes in
// `order`.
Result<Tensor> gathered_taps(const Tensor& old, const Shape& shape, const Dims& order, const TapSource& source_of) {
  DGN_LET(Tensor weight, Tensor::allocate({old.type.dtype, shape.permuted(order)}));
  const TensorView from = old.view();
  const TensorView to = weight.view();
  for (int64_t i = 0, count = shape.product(); i < count; ++i) {
    Tap tap{};
    for (int64_t axis = 3, rest = i; axis >= 0; rest /= shape[order[axis--]])
      tap[order[axis]] = rest % shape[order[axis]];
    const std::optional<Tap> source = source_of(tap);
    if (!source) continue;
    int64_t index = 0;
    for (int axis = 0; axis < 4; ++axis) index = index * old.type.shape[axis] + (*source)[order[axis]];
    to.set(i, from.get(index));
  }
  return weight;
}

// Emits `op` over `x` for the output channels of `layer` from `first` on. The new weight has `shape`, and keeps the
// layer's scales.
Result<ValueId> emit_with_taps(Rewriter& rewriter, const Node& layer, const ops::Conv& op, ValueId x, int64_t first,
                               const Shape& shape, const TapSource& source_of) {
  const Graph& graph = rewriter.graph();
  DGN_LET(const Tensor weight,
          gathered_taps(graph.constant(layer.inputs[ops::kWeight]), shape, {0, 1, 2, 3}, source_of));
  DGN_LET(const Tensor bias, transformed(graph.constant(layer.inputs[ops::kBias]), ops::Slice{0, first, shape[0]}));
  Node part = layer;
  if (layer.quantization) {
    const QuantizedWeight& whole = *layer.quantization->weight;
    const auto rows = [&](const std::vector<float>& all) {
      return all.empty() ? all : std::vector(all.begin() + first, all.begin() + first + shape[0]);
    };
    DGN_LET(const Tensor quantized, gathered_taps(whole.values, shape, {0, 2, 3, 1}, source_of));
    Quantization annotation = *layer.quantization;
    annotation.weight = std::make_shared<QuantizedWeight>(
        QuantizedWeight{whole.bits, quantized, rows(whole.scales), {}, rows(whole.bias_shifts)});
    part.quantization = std::make_shared<Quantization>(std::move(annotation));
  }
  return rewriter.emit(op, {x, rewriter.constant(weight), rewriter.constant(bias)}, &part);
}

// Returns the node's operator if it is a 2-D convolution whose weight can be rearranged, or else null.
const ops::Conv* divisible_conv(const Graph& graph, const Node& node) {
  const auto* conv = node.op.as<ops::Conv>();
  if (conv == nullptr || !has_constant_parameters(graph, node) || node.inputs.size() != 3 ||
      graph.type(node.inputs[0]).rank() != 4 || graph.is_constant(node.inputs[0]))
    return nullptr;
  const Quantization* annotation = node.quantization.get();
  return annotation == nullptr || (annotation->weight && annotation->weight->multipliers.empty()) ? conv : nullptr;
}

Status replace_by_parts(Rewriter& rewriter, const ValueIds& parts, int64_t axis) {
  return parts.size() == 1 ? rewriter.replace(parts) : rewriter.replace(ops::Concat{axis}, parts);
}

Status regroup(Rewriter& rewriter, const Node& node) {
  // Slicing and concatenating channels is free at multiples of kChannelBlock. Parts with kPartOutputs outputs are
  // fastest.
  constexpr int64_t kChannelBlock = 32;
  constexpr int64_t kPartOutputs = 64;
  const ops::Conv* conv = divisible_conv(rewriter.graph(), node);
  if (conv == nullptr || conv->groups == 1 || !conv->window.dilation.all_are(1)) return {};
  const Shape given = rewriter.graph().type(node.inputs[ops::kWeight]).shape;
  const int64_t group_inputs = given[1];
  const int64_t group_outputs = given[0] / conv->groups;
  const int64_t channels = group_inputs * conv->groups;
  if (group_inputs == 1 || (group_inputs % kChannelBlock == 0 && group_outputs % kPartOutputs == 0)) return {};
  ops::Conv plain = *conv;
  plain.groups = 1;
  ValueIds parts;
  for (int64_t first = 0; first < given[0]; first += kPartOutputs) {
    const int64_t outputs = std::min(kPartOutputs, given[0] - first);
    const int64_t start = first / group_outputs * group_inputs / kChannelBlock * kChannelBlock;
    const int64_t end =
        std::min(channels, round_up(divide_up(first + outputs, group_outputs) * group_inputs, kChannelBlock));
    const auto source_of = [&](Tap tap) {
      tap[0] += first;
      tap[1] += start - tap[0] / group_outputs * group_inputs;
      return tap[1] >= 0 && tap[1] < group_inputs ? std::optional(tap) : std::nullopt;
    };
    DGN_LET(const ValueId x, rewriter.emit(ops::Slice{1, start, end - start}, {node.inputs[0]}));
    DGN_LET(parts.emplace_back(),
            emit_with_taps(rewriter, node, plain, x, first, {outputs, end - start, given[2], given[3]}, source_of));
  }
  return replace_by_parts(rewriter, parts, 1);
}

// Whether a value still has its channels first, as it is an input or is computed from one element by element.
bool is_still_channels_first(const Rewriter& rewriter, ValueId id) {
  const Node* source = rewriter.producer(id);
  return source == nullptr ||
         (source->op.is(Family::kElementwise) &&
          std::ranges::all_of(source->inputs, [&](ValueId input) { return is_still_channels_first(rewriter, input); }));
}

// Emits a stem's output columns from `first` to `end`, reading a strip of `image` with an even width.
Result<ValueId> emit_strip(Rewriter& rewriter, const Node& node, ops::Conv op, ValueId image, int64_t first,
                           int64_t end) {
  Shape taps = rewriter.graph().type(node.inputs[ops::kWeight]).shape;
  const int64_t width = rewriter.graph().type(image).shape[3];
  const int64_t reach_from = first * op.window.stride[1] - op.window.pad_before[1];
  const int64_t reach_to = reach_from + (end - first - 1) * op.window.stride[1] + taps[3];
  int64_t left = std::max<int64_t>(reach_from, 0);
  int64_t right = std::min(reach_to, width);
  op.window.pad_before[1] = left - reach_from;
  op.window.pad_after[1] = reach_to - right;
  // A spare column at the right meets no window, and one at the left meets taps of zero.
  if ((right - left) % 2 != 0 && right < width) ++right;
  const int64_t added = (right - left) % 2;
  left -= added;
  taps[3] += added;
  DGN_LET(const ValueId strip, rewriter.emit(ops::Slice{3, left, right - left}, {image}));
  return emit_with_taps(rewriter, node, op, strip, 0, taps, [&](Tap tap) {
    tap[3] -= added;
    return tap[3] >= 0 ? std::optional(tap) : std::nullopt;
  });
}

Status halve_stem(Rewriter& rewriter, const Node& node) {
  // In 8 bits, converting an image to channels-last takes under half the time for each pixel up to this width.
  constexpr int64_t kQuickWidth = 248;
  constexpr int64_t kLeastWidth = 96;
  constexpr int64_t kMostWidth = 448;
  const Graph& graph = rewriter.graph();
  const ops::Conv* conv = divisible_conv(graph, node);
  if (conv == nullptr || !node.quantization || node.quantization->input(0).bits != 8) return {};
  const Shape image = graph.type(node.inputs[0]).shape;
  const Shape taps = graph.type(node.inputs[ops::kWeight]).shape;
  const Shape result = graph.type(node.outputs[0]).shape;
  const ops::Window& window = conv->window;
  const bool is_usual =
      taps[2] > 1 && taps[3] > 1 && taps[3] < 16 && std::max(window.pad_before[1], window.pad_after[1]) < taps[3];
  if (!is_stem(*conv, image[1], 8) || !is_usual || image[3] < kLeastWidth || image[3] > kMostWidth ||
      (image[3] <= kQuickWidth && image[3] % 2 == 0 && image[2] % 2 == 0) ||
      !is_still_channels_first(rewriter, node.inputs[0]))
    return {};
  ops::Conv op = *conv;
  ValueId even = node.inputs[0];
  if (image[2] % 2 != 0) {
    op.window.pad_after[0] = std::max<int64_t>(window.pad_after[0] - 1, 0);
    // One more window may fit.
    const int64_t span = image[2] + 1 + window.pad_before[0] + op.window.pad_after[0];
    if ((span - taps[2]) / window.stride[0] + 1 != result[2]) return {};
    DGN_LET(even, rewriter.emit(ops::Pad{{0, 0, 0, 0}, {0, 0, 1, 0}}, {even}));
  }
  // The NPU stores images in blocks of 8 x 8 pixels, and concatenating whole blocks is free.
  const int64_t middle = round_up(result[3] / 2, 8);
  DGN_LET(const ValueId left, emit_strip(rewriter, node, op, even, 0, middle));
  DGN_LET(const ValueId right, emit_strip(rewriter, node, op, even, middle, result[3]));
  return replace_by_parts(rewriter, {left, right}, 3);
}

Status even_out_stem(Rewriter& rewriter, const Node& node) {
  const auto* conv = node.op.as<ops::Conv>();
  if (conv == nullptr || !node.quantization) return {};
  const Shape image = rewriter.graph().type(node.inputs[0]).shape;
  const int64_t bits = node.quantization->input(0).bits;
  if (bits == 8 || !is_stem(*conv, image[1], bits)) return {};
  ops::Conv padded = *conv;
  const ops::Pad pad{{0, 0, 0, 0}, {0, 0, image[2] % 2, image[3] % 2}};
  if (pad.after.all_are(0)) return {};
  for (int axis = 0; axis < 2; ++axis)
    padded.window.pad_after[axis] = std::max<int64_t>(conv->window.pad_after[axis] - pad.after[axis + 2], 0);
  Types operands = rewriter.graph().types(node.inputs);
  operands[0].shape = {image[0], image[1], round_up(image[2], 2), round_up(image[3], 2)};
  // One more window may fit.
  DGN_LET(const Types results, padded.infer(operands));
  if (results != rewriter.graph().types(node.outputs)) return {};
  ValueIds inputs = node.inputs;
  DGN_LET(inputs[0], rewriter.emit(pad, {inputs[0]}));
  return rewriter.replace(padded, inputs, &node);
}

}  // namespace

bool is_stem(const ops::Conv& op, int64_t channels, int64_t bits) {
  const Dims& stride = op.window.stride;
  // In 8 bits the NPU has its own fast path for one channel, and is slow for a stride of 4.
  return stride.size() == 2 && op.groups == 1 && op.window.dilation.all_are(1) && channels <= 4 &&
         (bits == 8 ? channels > 1 && (stride.all_are(2) || stride.all_are(4)) : stride.all_are(2));
}

Status regroup_convs(Graph& graph) { return Rewriter::run(graph, "regroup convolutions", regroup); }

Status halve_stems(Graph& graph) { return Rewriter::run(graph, "halve stems", halve_stem); }

Status even_out_stems(Graph& graph) { return Rewriter::run(graph, "even out stems", even_out_stem); }

}  // namespace dragonet::qnn
