// Finds the nodes that an accelerator fails to compile or computes wrongly, by bisection. It also defines the
// thresholds that all checks use.
#pragma once

#include <map>

#include "compiler/assemble/partitioner.h"
#include "compiler/assemble/target.h"
#include "compiler/check/diagnosis.h"
#include "compiler/graph/value_ranges.h"
#include "compiler/trial/runner.h"

namespace dragonet {

// The SQNR that an accelerator's results must reach against fp32. One fp16 operator gives about 60 dB and a deep
// network 35 dB or more, while a miscomputed operator gives under 15 dB.
inline constexpr double kAcceleratorDecibels = 30;
// Accumulated rounding errors cannot explain an SQNR below this.
inline constexpr double kWrongDecibels = 20;

// A quantized result is compared with its simulation on the CPU, and may have four times as much noise (6 dB). At
// kIntegerDecibels or more, it passes whatever the simulation gives.
inline constexpr double kSimulationSlack = 6;
inline constexpr double kIntegerDecibels = 40;

// Two operands tie if they differ by less than this fraction of their root mean square: 30 dB for floats, and 12 dB for
// integers.
inline constexpr double kFloatTie = 0x1p-5;
inline constexpr double kIntegerTie = 0x1p-2;

// Returns whether a run failed for a reason that a single node could have caused.
inline bool blames_a_node(const Error& error) {
  return error.code() == ErrorCode::kBackend || error.code() == ErrorCode::kOutOfRange;
}

// Tries pieces of a graph alone on the accelerator, halving those that fail until the node at fault is found.
class FaultFinder {
 public:
  // Holds the fp32 contents of every value that is an input or an output of a piece.
  using Values = std::map<ValueId, Tensor>;

  // Without `values`, pieces are compiled and loaded but not run.
  FaultFinder(const Graph& graph, const Target& target, const Runner& runner, const Values* values)
      : graph_(graph),
        uses_(graph.use_counts()),
        producers_(producers_of(graph)),
        masks_(tolerates_saturation(graph)),
        target_(target),
        runner_(runner),
        values_(values) {}

  // Finds each accelerated node that fails alone, and a cut between any two halves that fail only together.
  Result<Diagnosis> search(const Assignment& assignment) const;
  // Like search(), for nodes that need not be neighbours. Each node gets exact inputs, and no cuts are proposed.
  Result<Diagnosis> search_each(std::span<const int> nodes) const;

 private:
  struct Fault {
    std::string reason;
    bool may_be_rounding = false;
  };

  // Returns whether it added to `found`.
  Result<bool> bisect(std::span<const int> nodes, bool apart, Diagnosis& found) const;
  Result<std::optional<Fault>> attempt(const Subgraph& piece) const;
  Result<std::optional<Fault>> judge_integers(const Subgraph& piece, const Tensors& outputs) const;
  bool is_excused(const Subgraph& piece, size_t output, const Tensor& result, double tie_share) const;
  std::optional<std::string> why_out_of_range(const Subgraph& piece) const;
  Tensors inputs_of(const Subgraph& piece) const;
  Result<Tensors> compile_and_run(const Subgraph& piece) const;

  const Graph& graph_;
  std::vector<int> uses_;
  std::vector<const Node*> producers_;
  std::vector<bool> masks_;
  const Target& target_;
  const Runner& runner_;
  const Values* values_;
};

}  // namespace dragonet
