// The one place that knows of earlier layouts of a file.
#pragma once

#include "format/schema.h"

namespace dragonet {

// Gives a description of format `version` today's layout. It has not been validated yet.
void migrate(uint32_t version, schema::Program& program);

}  // namespace dragonet
