#pragma once

#include <string>

#include "backends/qnn/api/abi.h"

namespace dragonet::qnn {

// What an error code means, and the way out where there is one. It ends with the number, for Qualcomm's forums.
std::string explain(abi::Code code);

}  // namespace dragonet::qnn
