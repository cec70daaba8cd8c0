#include "backends/qnn/run/schema.h"

#include "base/record.h"

namespace dragonet::qnn {
namespace {

bool describes(const std::vector<Port>& ports, const std::vector<TensorIndex>& indices, const GraphSpec& list) {
  return std::ranges::equal(ports, indices, [&](const Port& port, TensorIndex index) {
    const TensorSpec& tensor = list.tensors[index];
    return port.index == index && port.element == tensor.element && port.shape == tensor.shape;
  });
}

}  // namespace

Result<BackendData> read_backend_data(const Tree& tree, std::span<const Bytes> constants) {
  DGN_LET(BackendData data, parse<BackendData>(tree));
  DGN_REQUIRE(data.lists.empty() || data.lists.size() == data.graphs.size(), "a graph has no operator list");
  for (const ContextData& context : data.contexts) {
    if (context.binary >= 0 || data.lists.empty()) DGN_TRY(constant_at(constants, context.binary));
    DGN_REQUIRE(context.spill_bytes >= 0 && context.spill_bytes <= UINT32_MAX, "a spill buffer is out of range");
  }
  DGN_REQUIRE(!data.contexts.empty() && data.contexts.size() <= data.graphs.size(), "a context has no graph");
  for (const GraphData& graph : data.graphs)
    DGN_REQUIRE(graph.context >= 0 && graph.context < std::ssize(data.contexts), "there is no context ", graph.context);
  for (size_t i = 0; i < data.lists.size(); ++i) {
    const GraphSpec& list = data.lists[i];
    DGN_TRY(validate(list, constants));
    DGN_REQUIRE(
        describes(data.graphs[i].inputs, list.inputs, list) && describes(data.graphs[i].outputs, list.outputs, list),
        "an operator list does not match its graph");
  }
  return data;
}

}  // namespace dragonet::qnn
