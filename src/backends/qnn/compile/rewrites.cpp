#include "backends/qnn/compile/rewrites.h"

#include "backends/qnn/compile/paged_attention.h"
#include "backends/qnn/compile/workarounds.h"
#include "compiler/graph/rewriter.h"
#include "compiler/passes/layout.h"
#include "compiler/passes/passes.h"
#include "ops/movement.h"

namespace dragonet::qnn {
namespace {

// Splits a 16-bit x * sigmoid(x) into bands of rows that HTP can fuse safely. The graph is channels-last here.
Status band_gate(Rewriter& rewriter, const Node& node) {
  if (node.op.name() != "mul" || !node.quantization || node.quantization->output.bits != 16) return {};
  const Shape shape = rewriter.graph().type(node.outputs[0]).shape;
  for (const int side : {0, 1}) {
    const ValueId x = node.inputs[side];
    const Node* gate = rewriter.sole_producer(node.inputs[1 - side]);
    if (gate == nullptr || gate->op.name() != "sigmoid" || gate->inputs[0] != x || !gate->quantization ||
        shape.size() != 4 || shape[1] <= kMostGatedRows || !works_around("tall_silu"))
      continue;
    ValueIds bands;
    for (int64_t row = 0; row < shape[1]; row += kMostGatedRows) {
      ValueIds factors(2);
      DGN_LET(factors[side], rewriter.emit(ops::Slice{1, row, std::min(kMostGatedRows, shape[1] - row)}, {x}));
      DGN_LET(factors[1 - side], rewriter.emit(gate->op, {factors[side]}, gate));
      DGN_LET(bands.emplace_back(), rewriter.emit(node.op, factors, &node));
    }
    return rewriter.replace(ops::Concat{1}, bands);
  }
  return {};
}

}  // namespace

bool only_rearranges(const Node& node) {
  return node.op.as<ops::Reshape>() != nullptr || node.op.as<ops::Transpose>() != nullptr ||
         node.op.as<ops::Slice>() != nullptr;
}

Result<Graph> rewrite_for_lowering(Graph graph, const Tactics& tactics, std::vector<Watch>& watches) {
  // This comes first, because it takes its scales from annotations that are dropped next.
  if (tactics.shuffle_by_convs) DGN_TRY(shuffle_by_convs(graph));
  drop_repeated_annotations(graph);
  widen_softmaxes(graph, tactics);
  clamp_in_averages(graph);
  DGN_TRY(fold_scales(graph));
  DGN_TRY(passes::slice_early(graph));
  if (tactics.resize_by_matmuls) DGN_TRY(resize_outputs_by_matmuls(graph));
  if (tactics.regroup_convs) DGN_TRY(regroup_convs(graph));
  if (tactics.fold_stems && tactics.halve_stems) DGN_TRY(halve_stems(graph));
  if (tactics.fold_stems) DGN_TRY(even_out_stems(graph));
  DGN_TRY(split_heads(graph, tactics));
  DGN_TRY(split_paged_attention(graph));
  // Watches come before padding, because the padded rows hold arbitrary values.
  DGN_LET(watches, add_watch_outputs(graph));
  if (tactics.pad_rows) DGN_TRY(pad_rows(graph));
  DGN_LET(graph, to_channels_last(graph));
  if (tactics.band_gates) DGN_TRY(Rewriter::run(graph, "band gates", band_gate));
  return graph;
}

}  // namespace dragonet::qnn
