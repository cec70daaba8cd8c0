#include "backends/qnn/compile/screen.h"

#include "backends/qnn/compile/gpu_limits.h"
#include "backends/qnn/compile/helper_commands.h"
#include "backends/qnn/compile/type_limits.h"
#include "compiler/graph/subgraph.h"

namespace dragonet::qnn {

Result<GraphSpec> Screen::lower_alone(const Graph& node, ConstantPool& pool) const {
  DGN_LET(GraphSpec spec, lower(node, pool, dialect_));
  if (!is_gpu_ && !soc_.has_fp16 && std::ranges::count(spec.tensors, Element::kFloat16, &TensorSpec::element) > 0)
    return fail(ErrorCode::kBackend, "the NPU computes it only in fp16, which ", soc_.name, " lacks");
  if (const std::string reason = is_gpu_ ? gpu_refusal(node, spec) : ""; !reason.empty())
    return fail(ErrorCode::kBackend, reason);
  return spec;
}

Result<std::vector<std::string>> Screen::refusals(const Graph& graph) {
  const TypeLimits limits(graph, dialect_.stores_fp32);
  const std::vector<int> uses = graph.use_counts();
  std::vector<std::string> reasons;
  std::vector<std::string> kinds;
  std::vector<GraphSpec> specs;
  ConstantPool pool;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const std::string kind = signature(graph, graph.nodes[index]);
    if (!reasons.emplace_back(limits.refusal(graph.nodes[index])).empty() || !verdicts_.try_emplace(kind).second)
      continue;
    Result<GraphSpec> spec = lower_alone(extract(graph, {&index, 1}, uses).graph, pool);
    if (spec.ok()) {
      kinds.push_back(kind);
      specs.push_back(std::move(*spec));
    } else if (spec.error().code() == ErrorCode::kBackend) {
      verdicts_[kind] = spec.error().message();
    } else {
      return spec.error();
    }
  }
  if (!kinds.empty()) DGN_TRY(validate(kinds, specs, pool));
  for (size_t i = 0; i < reasons.size(); ++i) {
    if (reasons[i].empty()) reasons[i] = verdicts_[signature(graph, graph.nodes[i])];
    for (size_t at = 0; is_gpu_ && (at = reasons[i].find("the NPU")) != std::string::npos;)
      reasons[i].replace(at, 7, "the GPU");
  }
  return reasons;
}

// The validator itself can crash, so a batch that it does not finish is bisected.
Status Screen::validate(std::span<const std::string> kinds, std::span<const GraphSpec> specs,
                        const ConstantPool& pool) {
  const Request request{runner_.settings, std::string(soc_.name), {specs.begin(), specs.end()}};
  const Result<Container> reply =
      runner_.helper.call(kValidateCommand, {to_tree(request), pool.constants()}, kQueryTimeoutSeconds);
  if (reply.ok()) {
    DGN_LET(const auto reasons, parse<std::vector<std::string>>(reply->description));
    for (size_t i = 0; i < kinds.size(); ++i) verdicts_[kinds[i]] = reasons[i];
    return {};
  }
  if (reply.error().code() != ErrorCode::kBackend || kinds.empty()) return reply.error();
  if (kinds.size() == 1) {
    verdicts_[kinds[0]] = reply.error().message();
    return {};
  }
  const size_t middle = kinds.size() / 2;
  DGN_TRY(validate(kinds.first(middle), specs.first(middle), pool));
  return validate(kinds.subspan(middle), specs.subspan(middle), pool);
}

}  // namespace dragonet::qnn
