// Passes that make a graph simpler for every backend. Each keeps its meaning and its boundary.
#pragma once

#include "compiler/graph/graph.h"

namespace dragonet::passes {

// Drops the nodes and constants that no output depends on.
Status remove_dead_code(Graph& graph);
// Computes the nodes whose inputs are all constants.
Status fold_constants(Graph& graph);
// Removes nodes that do nothing, merges chains of reshapes or transposes, folds padding into convolutions, and gives
// an exponential a finite fill.
Status canonicalize(Graph& graph);
// Computes once what several nodes compute alike.
Status merge_duplicates(Graph& graph);
// Folds BatchNorm, and any other constant scale or shift per channel, into the layer before it.
// A BatchNorm with no such layer becomes a multiplication and an addition.
Status fold_batch_norm(Graph& graph);
// Makes one operator of an RMS norm or a layer norm over the last axis, where a model spells it out.
Status fuse_norms(Graph& graph);
// Makes an activation part of the convolution, linear or addition before it.
Status fuse_activations(Graph& graph);

// All of the above.
Status simplify(Graph& graph);

// Makes one operator of a GELU, a SiLU or a sigmoid, where a model spells it out.
Status fuse_functions(Graph& graph);
// The same for a hard swish too, and where shapes vary.
Status fuse_all_functions(Graph& graph);
// Writes every root of a sum of squares, and every division by a sum of magnitudes, through a norm: along any axes and
// with its epsilon anywhere. An epsilon too small for fp16 may move inside the root.
Status fuse_all_norms(Graph& graph);
// Adds up the terms between two places of a short running sum, where a model subtracts the two totals. In fp16 those
// would have lost the digits of a short stretch.
Status sum_segments_directly(Graph& graph);
// Those three, for an accelerator. The squares, cubes and exponentials that they remove would leave fp16's range, and
// span too much for integers.
Status stabilize(Graph& graph);

// Where only a slice of a result is used, computes only that, and so on backwards: a classifier that reads one token
// needs little of its last layer. It comes after calibration, which learns from all the tokens.
Status slice_early(Graph& graph);

}  // namespace dragonet::passes
