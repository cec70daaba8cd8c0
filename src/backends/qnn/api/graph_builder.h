#pragma once

#include <deque>

#include "backends/qnn/api/graph_spec.h"
#include "backends/qnn/api/library.h"

namespace dragonet::qnn {

// Replays a GraphSpec into the library. The caller holds the library's lock.
class GraphBuilder {
 public:
  GraphBuilder(const Library& library, const GraphSpec& spec, std::span<const Bytes> constants);
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;

  // Asks whether the NPU takes each operator. Building does not ask, and accepts some that it then miscomputes.
  Status validate() const;
  // Adds the graph to `context` and compiles it.
  Status build(abi::Handle context, const std::string& name, const Soc& soc);
  // The library's number for a tensor, once built.
  uint32_t id(TensorIndex index) const { return tensors_[index].id; }

 private:
  // What a tensor's description points to.
  struct Channels {
    std::vector<abi::Step> steps;
    std::vector<int32_t> offsets;
    abi::BlockSteps blocks{};
  };

  abi::Quantization describe(const TensorSpec& tensor, std::span<const Bytes> constants);
  Status for_each_operator(auto visit) const;

  const Library& library_;
  const GraphSpec& spec_;
  std::vector<std::string> names_;
  std::vector<std::array<uint32_t, kMaxRank>> sizes_;
  std::deque<Channels> channels_;
  std::vector<abi::Tensor> tensors_;
};

}  // namespace dragonet::qnn
