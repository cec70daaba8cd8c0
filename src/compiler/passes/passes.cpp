#include "compiler/passes/passes.h"

#include "compiler/graph/rewriter.h"

namespace dragonet::passes {

Status remove_dead_code(Graph& graph) {
  // The rewriter itself drops whatever is unused.
  return Rewriter::run(graph, "remove dead code",
                       [](Rewriter& /*rewriter*/, const Node& /*node*/) { return Status(); });
}

Status stabilize(Graph& graph) {
  for (const auto pass : {fuse_functions, fuse_all_norms, sum_segments_directly, canonicalize}) DGN_TRY(pass(graph));
  return {};
}

Status simplify(Graph& graph) {
  DGN_TRY(verify(graph));
  for (const auto pass : {remove_dead_code, fold_constants, canonicalize, fold_batch_norm, fold_constants,
                          merge_duplicates, fuse_norms, fuse_activations, merge_duplicates}) {
    DGN_TRY(pass(graph));
  }
  return {};
}

}  // namespace dragonet::passes
