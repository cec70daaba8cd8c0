// The memory that a variant needs on its accelerator.
#pragma once

#include "compiler/assemble/options.h"
#include "compiler/assemble/target.h"
#include "compiler/graph/model.h"

namespace dragonet {

// Refuses a model that cannot fit, from its shapes and the precisions that were asked for. The estimate leaves out what
// only compiling tells, so it errs low.
Status expect_estimate_to_fit(const Model& model, const Target& target, const CompileOptions& options);

// Adds "memory" to the summary of each backend that gives "weight_bytes" and "spill_buffer_bytes" there, and refuses a
// variant that does not fit.
Status record_footprint(const Model& model, const Target& target, schema::Variant& variant);

}  // namespace dragonet
