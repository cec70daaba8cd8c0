#pragma once

#include <map>

#include "backends/qnn/api/socs.h"
#include "backends/qnn/compile/lowering.h"
#include "compiler/trial/runner.h"

namespace dragonet::qnn {

// Asks Qualcomm's compiler how many cycles a graph takes.
class Tuner {
 public:
  // Both outlive it.
  Tuner(const Soc& soc, const Runner& runner) : soc_(soc), runner_(runner) {}

  // The SoC that the counts are for: the target, or as phones' SoCs give none, SA8255 with the target's VTCM.
  std::string_view counted_soc() const;
  Result<int64_t> cycles(const GraphSpec& spec, const ConstantPool& weights);
  // Nearly the same, in a fraction of the time for a deep model: each kind of block that it repeats is compiled once.
  Result<int64_t> cycles_by_block(const Graph& partition, const Dialect& dialect);
  // Tries the opposite of each tactic in turn, and keeps it if the partition then takes fewer cycles.
  Result<Tactics> best_tactics(const Graph& partition, Dialect dialect);

 private:
  const Soc& soc_;
  const Runner& runner_;
  std::map<uint64_t, int64_t> counted_;    // By a checksum of the operator list, as weights' values do not matter.
  std::map<std::string, int64_t> blocks_;  // By the signatures of their nodes.
};

}  // namespace dragonet::qnn
