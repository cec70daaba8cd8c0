// The only code that knows about earlier versions of the file format.
#pragma once

#include "format/schema.h"

namespace dragonet {

// Converts a description of format `version` to the current layout. The description has not been validated yet.
void migrate(uint32_t version, schema::Program& program);

}  // namespace dragonet
