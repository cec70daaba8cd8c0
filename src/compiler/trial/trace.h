#pragma once

#include <functional>

#include "compiler/assemble/target.h"
#include "compiler/graph/model.h"
#include "compiler/trial/runner.h"

namespace dragonet {

// How a trace rounds one node, as a faultless backend would.
struct Rounding {
  std::shared_ptr<const Quantization> integers;
  bool half = false;  // Its inputs, weights and results go through fp16.

  bool operator==(const Rounding& other) const {
    return half == other.half &&
           (integers && other.integers ? *integers == *other.integers : integers == other.integers);
  }
};

// One for each node; none if all are exact.
using Roundings = std::vector<Rounding>;
// Those of the graph's own quantization, with fp16 for the other nodes that `accelerated` marks.
Roundings roundings_of(const Graph& graph, const std::vector<bool>& accelerated = {});

// Runs a method on the CPU backend a node at a time. It rounds only as it is told, whatever the graph says.
struct Tracer {
  struct Call {
    Tensors inputs;  // With the states.
    const Roundings* roundings = nullptr;
    // Its choices may repeat those in another run's results, or those of the first call beside it.
    const Tensors* choices_of = nullptr;
    bool chooses_as_first = false;
  };
  // Shown each call's values once a node has made its own, and first with no node for the inputs. A value is freed
  // after its last use unless this keeps a copy. It may replace the node's results.
  using Watch = std::function<Status(const Node* node, std::span<Tensors> values)>;
  using Visit = std::function<void(ValueId id, const Tensor& value)>;

  // Returns each call's traced_results(). A node is prepared once for all the calls, and what one has in common with
  // the first is computed once.
  Result<std::vector<Tensors>> run_together(std::span<const Call> calls, const Watch& watch) const;
  // The method's example, with the initial states.
  Tensors example() const;
  // Replaces the states among a call's inputs by those that `results` has for them.
  void take_new_states(const Tensors& results, Tensors& inputs) const;
  Result<Tensors> run(const Tensors& inputs, const Visit& visit = {}, const Roundings& roundings = {}) const;
  // One node's first result, from values that a Watch was shown.
  Result<Tensor> run_node(int index, const Rounding& rounding, Tensors values) const;
  // How many calls to run together, if their values are to take about 200 MB.
  int64_t calls_at_once() const;

  const Model& model;
  const Method& method;
  const Target& target;
  const Runner& runner;
};

}  // namespace dragonet
