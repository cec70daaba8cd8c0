// Graph passes that serve every backend. Each pass preserves the graph's results, inputs and outputs.
#pragma once

#include "compiler/graph/graph.h"

namespace dragonet::passes {

// Drops the nodes and constants that no output depends on.
Status remove_dead_code(Graph& graph);
// Computes the nodes whose inputs are all constants.
Status fold_constants(Graph& graph);
// Removes nodes that do nothing, merges chains of reshapes or transposes, folds padding into convolutions, and replaces
// a fill of minus infinity before an exponential with a finite one.
Status canonicalize(Graph& graph);
// Eliminates common subexpressions.
Status merge_duplicates(Graph& graph);
// Folds BatchNorm, and any other constant scale or shift per channel, into the layer before it.
// A BatchNorm with no such layer becomes a multiplication and an addition.
Status fold_batch_norm(Graph& graph);
// Fuses a decomposed RMS norm or layer norm over the last axis into one operator.
Status fuse_norms(Graph& graph);
// Fuses an activation into the convolution, linear layer or addition before it.
Status fuse_activations(Graph& graph);

// Runs all of the passes above.
Status simplify(Graph& graph);

// Fuses a decomposed GELU, SiLU or sigmoid into one operator.
Status fuse_functions(Graph& graph);
// Like fuse_functions(), but also fuses a hard swish, and also works on dynamic shapes.
Status fuse_all_functions(Graph& graph);
// Rewrites every root of a sum of squares, and every division by a sum of magnitudes, in terms of a norm. It handles
// any axes and any position of the epsilon. An epsilon that is too small for fp16 may move inside the root.
Status fuse_all_norms(Graph& graph);
// Where a model subtracts two totals of a short cumulative sum, adds up the terms between them instead. In fp16 the
// difference of the totals would lose the digits of a short segment.
Status sum_segments_directly(Graph& graph);
// Runs fuse_functions(), fuse_all_norms() and sum_segments_directly(), for an accelerator. They remove squares, cubes
// and exponentials, which would leave fp16's range and span too wide a range to quantize.
Status stabilize(Graph& graph);

// Where only a slice of a result is used, computes only that slice, and repeats this backwards through the graph. For
// example, a classifier that reads one token needs little of its last layer. The pass runs after calibration, which
// learns from all the tokens.
Status slice_early(Graph& graph);

}  // namespace dragonet::passes
