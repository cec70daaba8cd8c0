#pragma once

#include <map>

#include "compiler/assemble/partitioner.h"
#include "compiler/assemble/target.h"
#include "compiler/check/diagnosis.h"
#include "compiler/graph/value_ranges.h"
#include "compiler/trial/runner.h"

namespace dragonet {

// What an accelerator's results must reach against fp32. One fp16 operator gives about 60 dB and a deep network 35
// or more, while a miscomputed operator gives under 15.
inline constexpr double kAcceleratorDecibels = 30;
// Below this, the cause is not rounding that builds up.
inline constexpr double kWrongDecibels = 20;

// With integers, a result is held against the CPU's simulation of them. It may have four times that noise, and from
// kIntegerDecibels on it is right whatever the simulation gives.
inline constexpr double kSimulationSlack = 6;
inline constexpr double kIntegerDecibels = 40;

// Operands tie if they are within this share of their root mean square: 30 dB in floats, and 12 in integers.
inline constexpr double kFloatTie = 0x1p-5;
inline constexpr double kIntegerTie = 0x1p-2;

// Whether a run failed for a reason that some node may be to blame for.
inline bool blames_a_node(const Error& error) {
  return error.code() == ErrorCode::kBackend || error.code() == ErrorCode::kOutOfRange;
}

// Tries pieces of a graph alone on the accelerator, halving those that fail until the node at fault is found.
class FaultFinder {
 public:
  // The fp32 value of everything that crosses the edge of a piece.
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

  // Finds each node of the accelerated partitions that fails alone, and a cut between halves that fail only together.
  Result<Diagnosis> search(const Assignment& assignment) const;
  // The same for nodes that need not be neighbours: each is given exact inputs, and none is cut from another.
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
