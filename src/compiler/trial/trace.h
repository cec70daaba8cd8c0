// The simulator. It runs a graph on the CPU one node at a time, either exactly or with an accelerator's quantization
// and fp16 rounding, and lets the caller see every value. Such a run is called a trace.
#pragma once

#include <functional>

#include "compiler/assemble/target.h"
#include "compiler/graph/model.h"
#include "compiler/trial/runner.h"

namespace dragonet {

// The number format in which a trace simulates one node, as an ideal backend would compute it: quantized, in fp16, or
// exact if neither field is set.
struct Rounding {
  std::shared_ptr<const Quantization> integers;
  bool half = false;  // The node's inputs, weights and results are rounded to fp16.

  bool operator==(const Rounding& other) const {
    return half == other.half &&
           (integers && other.integers ? *integers == *other.integers : integers == other.integers);
  }
};

// One entry for each node, or empty if all nodes are exact.
using Roundings = std::vector<Rounding>;
// Returns the graph's quantization annotations, with fp16 for the other nodes that `accelerated` marks.
Roundings roundings_of(const Graph& graph, const std::vector<bool>& accelerated = {});

// Traces one method. It ignores the graph's quantization annotations, and applies only the Roundings that it is given.
struct Tracer {
  struct Call {
    Tensors inputs;  // The method's inputs, followed by its states.
    const Roundings* roundings = nullptr;
    // The call can copy its choices and selections (see choices.h) from another run's results, or from the first call
    // of the same run_together().
    const Tensors* choices_of = nullptr;
    bool chooses_as_first = false;
  };
  // Called with every call's values after each node, and once at the start with a null node for the inputs. It may
  // replace the node's results. A value is freed after its last use, unless the callback keeps a copy.
  using Watch = std::function<Status(const Node* node, std::span<Tensors> values)>;
  using Visit = std::function<void(ValueId id, const Tensor& value)>;

  // Runs several calls side by side, and returns each call's traced_results(). Each node is prepared once for all the
  // calls, and whatever a call has in common with the first call is computed once.
  Result<std::vector<Tensors>> run_together(std::span<const Call> calls, const Watch& watch) const;
  // Returns the method's example inputs, followed by the initial states.
  Tensors example() const;
  // Replaces the states among a call's inputs with their new values from `results`.
  void take_new_states(const Tensors& results, Tensors& inputs) const;
  Result<Tensors> run(const Tensors& inputs, const Visit& visit = {}, const Roundings& roundings = {}) const;
  // Computes one node's first result from values that were passed to a Watch.
  Result<Tensor> run_node(int index, const Rounding& rounding, Tensors values) const;
  // Returns how many calls can run together within about 200 MB of values.
  int64_t calls_at_once() const;

  const Model& model;
  const Method& method;
  const Target& target;
  const Runner& runner;
};

}  // namespace dragonet
