#pragma once

#include "compiler/assemble/target.h"
#include "compiler/graph/model.h"

namespace dragonet::quantize {

// For a target in integers, rotates a decoder's residual stream, so that no channel of it or of the weights around it
// stands out (Ashkboos et al., QuaRot). The rotation and the norms' gains go into those weights as they are read.
//
// The CPU rotates the embeddings, and rotates back after the last norm, so the stages' inputs, results and states stay
// as they are. It needs no calibration, and leaves alone a model that has no ResidualStream.
Status rotate_residual_stream(Model& model, const Target& target, int threads);

}  // namespace dragonet::quantize
