#pragma once

#include "runtime/backend.h"

namespace dragonet::qnn {

extern const Backend kHtpBackend;

}  // namespace dragonet::qnn
