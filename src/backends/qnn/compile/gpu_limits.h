#pragma once

#include "backends/qnn/api/graph_spec.h"
#include "compiler/graph/graph.h"

namespace dragonet::qnn {

// Returns why the GPU is not known to take `spec`, which is the lowered single node of `graph`, or "". The rules come
// from Qualcomm's documents and the tests of its open-source clients, as docs/gpu.md says.
std::string gpu_refusal(const Graph& graph, const GraphSpec& spec);

}  // namespace dragonet::qnn
