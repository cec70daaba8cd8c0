// libQnnSystem.so, which reads context binaries and DLC files. Only the helper calls it, so nothing here frees.
#pragma once

#include "backends/qnn/api/library.h"

namespace dragonet::qnn {

// A context binary's metadata. A number that the binary does not give is 0.
struct BinaryFacts {
  uint32_t backend = 0, soc_id = 0, architecture = 0, vtcm_megabytes = 0;
  std::string qnn_version;
  int64_t spill_bytes = 0;  // The largest spill buffer that any of its graphs needs.
  std::span<const abi::BinaryGraph> graphs;
};

Result<BinaryFacts> read_binary(const Bytes& binary, const BackendSettings& settings);

// Adds a DLC's graphs to the context. The caller must still finalize them.
Result<std::span<const abi::BinaryGraph>> compose_dlc(const Bytes& dlc, const Library& library, abi::Handle context,
                                                      const BackendSettings& settings);

}  // namespace dragonet::qnn
