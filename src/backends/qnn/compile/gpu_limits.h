#pragma once

#include "backends/qnn/api/graph_spec.h"
#include "compiler/graph/graph.h"

namespace dragonet::qnn {

// Why the GPU is not known to take `spec`, which is the one node of `graph` lowered; or an empty string.
// It rests on Qualcomm's documents and the tests of its open clients, as docs/gpu.md says.
std::string gpu_refusal(const Graph& graph, const GraphSpec& spec);

}  // namespace dragonet::qnn
