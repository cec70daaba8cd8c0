// What HTP computes in integers, and under which conditions.
#pragma once

#include "backends/qnn/api/socs.h"
#include "compiler/assemble/backend_compiler.h"

namespace dragonet::qnn {

std::optional<IntegerForm> integer_form(const Graph& graph, const Node& node, const Precision& precision,
                                        const Soc& soc);

}  // namespace dragonet::qnn
