// Splits the calibration set. Ranges and weights are fitted to most of its inputs. Accuracy on those says little about
// unseen inputs, so the others are held out and only used to measure.
#pragma once

#include "compiler/graph/model.h"

namespace dragonet::quantize {

enum class Role {
  kFitted,
  kHeldOut,
  kExample,  // The method's example. As a single call, it may measure somewhat worse than a set by chance.
};

// Statistics of one call's inputs, which are kept in place of the inputs themselves.
struct CallSummary {
  explicit CallSummary(std::span<const Tensor> inputs);

  size_t hash = 0;
  // These describe all of the call's float inputs together.
  double low = 0, high = 0, root_mean_square = 0;
  double correlation = 0;  // The correlation between neighbouring elements.
  bool is_constant = true;
};

// Holds out the last fifth of the distinct calls, and at least one, if there are four or more. With `insists`, two
// distinct calls are enough.
std::vector<Role> choose_roles(std::span<const CallSummary> calls, bool insists);

// Returns whether an example serves only to give the shapes: it is constant, or it is unit noise while the calibration
// set is real data.
bool is_placeholder(const CallSummary& example, std::span<const CallSummary> calibration);

}  // namespace dragonet::quantize
