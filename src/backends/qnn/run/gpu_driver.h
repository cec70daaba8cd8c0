#pragma once

#include <string>

namespace dragonet::qnn {

// OpenCL's version of the GPU's driver, which a phone can update apart from its system. Empty if OpenCL does not say.
std::string gpu_driver_version();

}  // namespace dragonet::qnn
