#pragma once

#include <map>

#include "backends/qnn/api/socs.h"
#include "backends/qnn/compile/lowering.h"
#include "compiler/trial/runner.h"

namespace dragonet::qnn {

// Asks Qualcomm's compiler how many cycles a graph takes.
class Tuner {
 public:
  // Both arguments must outlive the tuner.
  Tuner(const Soc& soc, const Runner& runner) : soc_(soc), runner_(runner) {}

  // Returns the SoC whose cycles are counted. QNN gives no counts for phones' SoCs, so most targets use the SA8255 with
  // their own amount of VTCM.
  std::string_view counted_soc() const;
  Result<int64_t> cycles(const GraphSpec& spec, const ConstantPool& weights);
  // Estimates the same count much faster for a deep model, by compiling each kind of repeated block once.
  Result<int64_t> cycles_by_block(const Graph& partition, const Dialect& dialect);
  // Tries the opposite of each tactic in turn, and keeps it if the partition then takes fewer cycles.
  Result<Tactics> best_tactics(const Graph& partition, Dialect dialect);

 private:
  const Soc& soc_;
  const Runner& runner_;
  // Keyed by a checksum of the operator list, since the weights' values do not matter.
  std::map<uint64_t, int64_t> counted_;
  std::map<std::string, int64_t> blocks_;  // Keyed by the signatures of a block's nodes.
};

}  // namespace dragonet::qnn
