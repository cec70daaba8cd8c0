#pragma once

#include <vector>

#include "backends/qnn/run/schema.h"
#include "runtime/backend.h"

namespace dragonet::qnn {

// Converts between a partition's tensors and those of its QNN graph. It uses a session's workspace, which holds the
// tensors' descriptions and then their converted data.
class Boundary {
 public:
  // `data` must outlive this object.
  Status open(const GraphData& data);
  const PartitionInfo& info() const { return info_; }

  // Fails if an input is out of range, and sets `at_fault` to its index.
  Status check_inputs(Views inputs, int* at_fault) const;
  // Converts the inputs, and returns descriptions of the graph's inputs, its outputs, and the outputs for watches and
  // failures. The caller fills in their ids.
  std::span<abi::Tensor> enter(Views inputs, Views outputs, std::byte* workspace) const;
  Status leave(Views outputs, std::byte* workspace) const;

 private:
  struct BoundPort {
    const Port* port;
    std::string name;
    std::array<uint32_t, kMaxRank> sizes{};
    abi::Tensor tensor;  // Its data pointer is not set.
    // The offset in the workspace, or -1 if the graph uses the caller's memory directly.
    int64_t staging_at = -1;
  };

  Status bind(const Port& port, abi::Role role);

  int64_t own_output_count() const { return data_->watch_outputs + std::ssize(data_->failures); }

  const GraphData* data_ = nullptr;
  std::vector<BoundPort> ports_;  // Never reallocated, because each tensor points into its own port.
  PartitionInfo info_;
};

}  // namespace dragonet::qnn
