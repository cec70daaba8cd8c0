// The memory that a variant needs on its accelerator.
#pragma once

#include "compiler/assemble/options.h"
#include "compiler/assemble/target.h"
#include "compiler/graph/model.h"

namespace dragonet {

// Refuses a model that cannot fit, judging by its shapes and the requested precisions. The estimate leaves out what
// only compiling reveals, so it errs on the low side.
Status expect_estimate_to_fit(const Model& model, const Target& target, const CompileOptions& options);

// Adds "memory" to each backend summary that has "weight_bytes" and "spill_buffer_bytes", and refuses a variant that
// does not fit.
Status record_footprint(const Model& model, const Target& target, schema::Variant& variant);

}  // namespace dragonet
