// Rewrites of a partition that suit the NPU. They come after quantization, and round no value more coarsely than
// the simulation did. A node that they add has the rounding of the one that it stands for, or only moves elements.
#pragma once

#include "backends/qnn/api/graph_spec.h"
#include "backends/qnn/compile/tactics.h"
#include "compiler/graph/graph.h"
#include "ops/conv.h"

namespace dragonet::qnn {

// HTP fuses x * sigmoid(x). In 16 bits that overruns its tile if the tile has more rows than this.
inline constexpr int64_t kMostGatedRows = 8;

// All that `tactics` asks for, the outputs that `watches` read, and then the channels-last layout.
Result<Graph> rewrite_for_lowering(Graph graph, const Tactics& tactics, std::vector<Watch>& watches);

// Turns the nodes' guards into watches, which the CPU tests after each run. A guarded value that is no output yet
// becomes one; a large one is first reduced to its extremes, since copying it out whole would cost more.
Result<std::vector<Watch>> add_watch_outputs(Graph& graph);

// HTP's softmax of a short row is so much quicker in 16 bits that it repays the conversions. Those are smallest outside
// attention's two products, so they and whatever lies between them get 16 bits too.
void widen_softmaxes(Graph& graph, const Tactics& tactics);

// Makes a grouped convolution several plain ones over slices of the channels, with zeros between the groups.
Status regroup_convs(Graph& graph);

// Computes an 8-bit stem over a wide or an odd image as two strips, which are narrow and even.
Status halve_stems(Graph& graph);

// Makes a shuffle of channels, and each slice of one, a 1x1 convolution of ones and zeros. It changes no code.
Status shuffle_by_convs(Graph& graph);

// Enlarges an 8-bit output with a product along each axis, which also leaves its channels first. The value between the
// two is rounded in the input's steps.
Status resize_outputs_by_products(Graph& graph);

// Computes attention one head at a time, from slices of the projections' channels, which the NPU gets for nothing.
Status split_heads(Graph& graph, const Tactics& tactics);

// The NPU lays a sequence out as 8 rows of an image only if its length is a multiple of 8, and is otherwise up to four
// times slower. This pads it once, and carries the padding through every node that treats rows apart.
Status pad_rows(Graph& graph);

// Whether a node is a reshape, a transposition or a slice.
bool only_rearranges(const Node& node);

// Whether a convolution has so few channels that most of each block of 32 would be empty, and a stride that lets it
// read 2 x 2 pixels as one. `bits` are those of its input's codes, or 0.
bool is_stem(const ops::Conv& op, int64_t channels, int64_t bits);

}  // namespace dragonet::qnn
