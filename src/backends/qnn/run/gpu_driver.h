#pragma once

#include <string>

namespace dragonet::qnn {

// Returns the GPU driver's version from OpenCL, or "". A phone can update this driver separately from its system.
std::string gpu_driver_version();

}  // namespace dragonet::qnn
