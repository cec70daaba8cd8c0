// For a model that takes too long to emulate whole: tries each accelerated node alone, on its own values.
#pragma once

#include "compiler/check/fault_finder.h"
#include "compiler/trial/trace.h"

namespace dragonet {

struct LayersChecked {
  Diagnosis diagnosis;
  int64_t at_full_size = 0;  // The first of each kind and shape, as far as `seconds` allowed.
  int64_t cropped = 0;       // The others, on a few rows or pixels.
  // The nodes that compute and were not tried: no crop suits them, or their values are too small or large to judge by.
  NodeIds untried;
};

// `inputs` are a call's, with its states.
Result<LayersChecked> check_layers(const Tracer& tracer, const Tensors& inputs, double seconds,
                                   const Assignment& assignment);

}  // namespace dragonet
