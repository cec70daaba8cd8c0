#pragma once

#include "runtime/backend.h"

namespace dragonet::cpu {

extern const Backend kBackend;

}  // namespace dragonet::cpu
