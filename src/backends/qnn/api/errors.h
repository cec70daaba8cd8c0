#pragma once

#include <string>

#include "backends/qnn/api/abi.h"

namespace dragonet::qnn {

// Explains an error code, with the way out if there is one. The text ends with the number, for searching Qualcomm's
// forums.
std::string explain(abi::Code code);

}  // namespace dragonet::qnn
