// The half of a backend that runs on the workstation. runtime/backend.h has the other.
#pragma once

#include <string>
#include <vector>

#include "compiler/constant_pool.h"
#include "compiler/graph.h"
#include "format/schema.h"

namespace dragonet {

class BackendCompiler {
 public:
  virtual ~BackendCompiler() = default;

  // That of the Backend that loads its output.
  virtual std::string_view name() const = 0;
  // For each node, why this backend cannot take it, or an empty string if it can.
  virtual Result<std::vector<std::string>> refusals(const Graph& graph) = 0;
  // Compiles all of a variant's partitions at once, so that they can share weights. They keep their numbers.
  // An ErrorCode::kBackend failure blames the partitions, and the caller looks for the node at fault.
  virtual Result<schema::BackendData> compile(std::span<const Graph> partitions, ConstantPool& pool) = 0;
  // About how long running a node takes on this machine. It must depend on nothing but the node.
  virtual double seconds_to_run(const Graph& /*graph*/, const Node& /*node*/) const { return 0; }
};

}  // namespace dragonet
