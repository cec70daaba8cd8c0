#pragma once

#include <vector>

#include "backends/qnn/run/schema.h"
#include "runtime/backend.h"

namespace dragonet::qnn {

// Converts between a partition's tensors and its graph's, in a session's workspace.
// That holds the tensors' descriptions, then their converted data.
class Boundary {
 public:
  // `data` outlives it.
  Status open(const GraphData& data);
  const PartitionInfo& info() const { return info_; }

  // Sets `at_fault` to an input that is out of range.
  Status check_inputs(Views inputs, int* at_fault) const;
  // The graph's inputs, its outputs, then those for watches and failures; all but their ids.
  std::span<abi::Tensor> enter(Views inputs, Views outputs, std::byte* workspace) const;
  Status leave(Views outputs, std::byte* workspace) const;

 private:
  struct BoundPort {
    const Port* port;
    std::string name;
    std::array<uint32_t, kMaxRank> sizes{};
    abi::Tensor tensor;       // Without its data.
    int64_t staging_at = -1;  // In the workspace, unless the graph takes the caller's memory as it is.
  };

  Status bind(const Port& port, abi::Role role);

  int64_t own_output_count() const { return data_->watch_outputs + std::ssize(data_->failures); }

  const GraphData* data_ = nullptr;
  std::vector<BoundPort> ports_;  // Reserved at once, as each tensor points into its own port.
  PartitionInfo info_;
};

}  // namespace dragonet::qnn
