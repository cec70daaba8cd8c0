#pragma once

#include "backends/qnn/api/events.h"
#include "backends/qnn/api/graph_spec.h"

namespace dragonet::qnn {

// Divides `whole`, which is one run of a graph, among the graph's nodes in proportion to the library's count for each
// operator. Returns nothing if the library counted none.
std::vector<Profile::Event> operator_times(const EventLog& log, std::span<const Source> sources,
                                           const Profile::Event& whole);

}  // namespace dragonet::qnn
