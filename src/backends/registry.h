#pragma once

#include "runtime/backend.h"

namespace dragonet {

// Returns the backends that this build has.
std::span<const Backend> built_in_backends();

}  // namespace dragonet
