// Accuracy on the inputs that ranges and weights were fitted to says little of others, so some are held out.
#pragma once

#include "compiler/graph/model.h"

namespace dragonet::quantize {

enum class Role {
  kFitted,
  kHeldOut,
  kExample,  // One call beside the others, which may be somewhat worse by chance.
};

// What is kept of a call once it has been read.
struct CallSummary {
  explicit CallSummary(std::span<const Tensor> inputs);

  size_t hash = 0;
  // Of its float inputs together.
  double low = 0, high = 0, root_mean_square = 0;
  double correlation = 0;  // Between neighbouring elements.
  bool is_constant = true;
};

// The last fifth of the distinct calls is held out, if there are four. With `insists`, one of two is.
std::vector<Role> choose_roles(std::span<const CallSummary> calls, bool insists);

// Whether an example only gives the shapes: it is constant, or unit noise beside a calibration of real data.
bool is_placeholder(const CallSummary& example, std::span<const CallSummary> calibration);

}  // namespace dragonet::quantize
