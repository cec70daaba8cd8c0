#include <map>

#include "compiler/graph/constant_pool.h"
#include "compiler/graph/rewriter.h"
#include "compiler/graph/subgraph.h"
#include "compiler/passes/passes.h"

namespace dragonet::passes {

Status merge_duplicates(Graph& graph) {
  // Each use of a number has a separate constant, so small constants are compared by content. Equal weights are already
  // one value.
  constexpr int64_t kSmallBytes = 1 << 16;
  ConstantPool small;
  std::map<std::string, ValueIds> results;
  return Rewriter::run(graph, "merge duplicates", [&](Rewriter& rewriter, const Node& node) -> Status {
    const Graph& now = rewriter.graph();
    if (node.op.effect() != Effect::kNone) return {};
    const auto identity = [&](ValueId id) {
      return now.is_constant(id) && now.type(id).bytes() <= kSmallBytes ? -1 - small.add(now.constant(id).bytes) : id;
    };
    const std::optional<Guard>& guard = node.safeguards.required;
    const std::string test = guard ? cat(" from ", guard->allowed.low, " to ", guard->allowed.high) : "";
    const auto [entry, is_new] =
        results.try_emplace(cat(signature(now, node), join(node.inputs, " ", identity), test), node.outputs);
    return is_new ? Status() : rewriter.replace(entry->second);
  });
}

}  // namespace dragonet::passes
