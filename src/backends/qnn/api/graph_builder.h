#pragma once

#include <forward_list>

#include "backends/qnn/api/graph_spec.h"
#include "backends/qnn/api/library.h"

namespace dragonet::qnn {

// What graphs are compiled for: the NPU's amount of VTCM, or the GPU's precision.
struct Hardware {
  uint32_t vtcm_megabytes = 0;
  GpuPrecision precision = GpuPrecision::kFloat16;
};

// Replays a GraphSpec into the library. The caller holds the library's lock.
class GraphBuilder {
 public:
  GraphBuilder(const Library& library, const GraphSpec& spec, std::span<const Bytes> constants);
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;

  // Runs Qualcomm's validator on each operator. `build` does not validate, and accepts some invalid operators that it
  // then miscomputes.
  Status validate() const;
  // Adds the graph to `context` and compiles it, which fills `profile` unless that is null. Returns the graph.
  Result<abi::Handle> build(abi::Handle context, const std::string& name, const Hardware& hardware,
                            abi::Handle profile = nullptr);
  // Returns the library's ids of the inputs and then the outputs. Call it after `build`.
  std::vector<uint32_t> port_ids() const;

 private:
  // The arrays that a per-channel tensor's abi::Quantization points to.
  struct Channels {
    std::vector<abi::ScaleOffset> scales_and_offsets;
    std::vector<int32_t> offsets;
    abi::PerBlock blocks{};
  };

  abi::Quantization describe(const TensorSpec& tensor, std::span<const Bytes> constants);
  Status for_each_operator(auto visit) const;

  const Library& library_;
  const GraphSpec& spec_;
  std::vector<std::string> names_;
  std::vector<std::array<uint32_t, kMaxRank>> sizes_;
  std::forward_list<Channels> channels_;
  std::vector<abi::Tensor> tensors_;
};

// Creates an empty context. The emulator can run a context with shared weights only in the process that built it.
Result<abi::Handle> create_context(const Library& library, abi::Handle device, bool share_weights,
                                   SettingList settings = {});
Result<Bytes> save_context(const Library& library, abi::Handle context);

}  // namespace dragonet::qnn
