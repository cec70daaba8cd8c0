// Rewrites of a partition that suit the NPU. They run after quantization, and quantize no value more coarsely than the
// compiler's simulation did. A node that they add either has the annotation of the node that it replaces, or only moves
// elements.
#pragma once

#include "backends/qnn/api/graph_spec.h"
#include "backends/qnn/compile/tactics.h"
#include "compiler/graph/graph.h"
#include "ops/conv.h"

namespace dragonet::qnn {

// HTP fuses x * sigmoid(x). In 16 bits that overruns its tile if the tile has more rows than this.
inline constexpr int64_t kMostGatedRows = 8;

// The encoding of a 16-bit softmax's result, which spans 0 to 1.
inline constexpr Encoding kSoftmaxEncoding{16, 0x1p-16, 0};

// Applies the rewrites that `tactics` selects, adds the outputs that `watches` read, and converts to channels-last.
Result<Graph> rewrite_for_lowering(Graph graph, const Tactics& tactics, std::vector<Watch>& watches);

// Turns the nodes' guards into watches, which the CPU tests after each run. A guarded value that is no output yet
// becomes one; a large one is first reduced to its extremes, since copying it out whole would cost more.
Result<std::vector<Watch>> add_watch_outputs(Graph& graph);

// Drops the annotation of a node that only rearranges values and keeps their encoding. Other rewrites may then move the
// node.
void drop_repeated_annotations(Graph& graph);

// A clamp whose output range lies inside its bounds is just a requantization. This lets an average pool before the
// clamp do it.
void clamp_in_averages(Graph& graph);

// Folds a multiplication by a positive constant, such as attention's scale, into the scales of the quantized linear
// layer before it.
Status fold_scales(Graph& graph);

// Runs 8-bit softmaxes in 16 bits. For a short row, HTP is so much faster in 16 bits that it repays the conversions.
// The tensors to convert are smallest outside attention's two matmuls, so those and everything between them get 16 bits
// too.
void widen_softmaxes(Graph& graph, const Tactics& tactics);

// Makes a grouped convolution several plain ones over slices of the channels, with zeros between the groups.
Status regroup_convs(Graph& graph);

// Computes an 8-bit stem over a wide or an odd image as two strips, which are narrow and even.
Status halve_stems(Graph& graph);

// Pads a stem's image to even sides, which its space-to-depth needs. Padding is cheapest before the channels move last.
// In 8 bits, even there it costs more than the space-to-depth saves.
Status even_out_stems(Graph& graph);

// Turns a channel shuffle, and each slice of one, into a 1x1 convolution of ones and zeros. No quantized value changes.
Status shuffle_by_convs(Graph& graph);

// Upsamples an 8-bit output with a matmul along each axis, which also leaves its channels first. The intermediate value
// has the input's encoding.
Status resize_outputs_by_matmuls(Graph& graph);

// Computes attention one head at a time, from slices of the projections' channels, which are free on the NPU.
Status split_heads(Graph& graph, const Tactics& tactics);

// The NPU lays a sequence out as 8 rows of an image only if its length is a multiple of 8, and is up to four times
// slower for other lengths. This pads the sequence once, and carries the padding through every node that treats rows
// independently.
Status pad_rows(Graph& graph);

// Whether a node is a reshape, a transposition or a slice.
bool only_rearranges(const Node& node);

// Whether a convolution is a stem: it has so few channels that most of each block of 32 would be empty, and its stride
// lets it read 2 x 2 pixels as one. `bits` is the width of its quantized input, or 0 for floats.
bool is_stem(const ops::Conv& op, int64_t channels, int64_t bits);

}  // namespace dragonet::qnn
