// Rotates a decoder's residual stream before quantization, as in QuaRot (Ashkboos et al.). An orthogonal rotation
// spreads outliers over all channels, of the stream and of the weights around it, and leaves the results unchanged.
#pragma once

#include "compiler/assemble/target.h"
#include "compiler/graph/model.h"

namespace dragonet::quantize {

// The rotation and the norms' gains are folded into the weights as those are read. The CPU rotates the embeddings, and
// rotates back after the last norm, so the stages' inputs, results and states do not change.
//
// This needs no calibration. It does nothing unless the target is in integers and the model has a ResidualStream.
Status rotate_residual_stream(Model& model, const Target& target, int threads);

}  // namespace dragonet::quantize
