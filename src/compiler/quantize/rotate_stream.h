#pragma once

#include "compiler/assemble/target.h"
#include "compiler/graph/model.h"

namespace dragonet::quantize {

// For a target in integers, rotates a decoder's residual stream, so that no channel of it or of the weights around it
// stands out (Ashkboos et al., QuaRot). The rotation and the norms' gains go into those weights as they are read.
//
// It rotates the stream at its entry and back at its exit, so the stages' inputs, results and states stay as they are.
// It needs no calibration, and leaves alone a model that has no ResidualStream.
Status rotate_residual_stream(Model& model, const Target& target, int threads);

}  // namespace dragonet::quantize
