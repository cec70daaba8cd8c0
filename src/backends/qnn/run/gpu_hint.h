#pragma once

#include "backends/qnn/api/abi.h"
#include "runtime/options.h"

namespace dragonet::qnn {

// Returns the GPU's context setting for `performance`, or null. Qualcomm gives the setting's layout only in the SDK's
// headers, so a build without them always returns null, and the GPU keeps its default.
const void* gpu_hint(Performance performance);

}  // namespace dragonet::qnn
