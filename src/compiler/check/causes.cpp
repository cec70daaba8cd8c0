#include "compiler/check/causes.h"

#include "compiler/check/fault_finder.h"
#include "compiler/trial/accuracy.h"
#include "compiler/trial/choices.h"

namespace dragonet {

Result<Diagnosis> find_miscomputed(const Tracer& tracer, std::span<const Case> cases, const Assignment& assignment) {
  const Graph& graph = tracer.method.graph;
  for (const Case& own : cases) {
    if (&own != cases.data() && !own.call.continues && !graph.is_quantized()) continue;
    FaultFinder::Values values;
    DGN_TRY(tracer.run(own.inputs, [&](ValueId id, const Tensor& value) { values[id] = value; }));
    DGN_LET(Diagnosis found, FaultFinder(graph, tracer.target, tracer.runner, &values).search(assignment));
    if (!found.empty()) return found;
  }
  return Diagnosis();
}

Result<Diagnosis> find_out_of_range(const Tracer& tracer, std::span<const Case> cases, const Assignment& assignment) {
  const Graph& graph = tracer.method.graph;
  const std::vector<bool> masks = tolerates_saturation(graph);
  std::vector<std::string> reasons(graph.values.size());
  for (const Case& own : cases) {
    DGN_TRY(tracer.run(own.inputs, [&](ValueId id, const Tensor& value) {
      if (!masks[id]) reasons[id] = outside_fp16_range(value.view()).value_or(reasons[id]);
    }));
  }
  Diagnosis found;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    for (const ValueIds* ids : {&graph.nodes[index].inputs, &graph.nodes[index].outputs}) {
      for (const ValueId id : *ids) {
        if (assignment.accelerated[index] && !reasons[id].empty()) found.at_fault.try_emplace(index, reasons[id]);
      }
    }
  }
  return found;
}

Diagnosis find_cheap_sources(const Graph& graph, const Grades& grades, double needed, const Assignment& assignment) {
  std::vector<bool> is_source(graph.values.size());
  const ValueIds graded = judged_results(graph);
  for (size_t i = 0; i < grades.by_part.size(); ++i) {
    if (grades.by_part[i] < needed) is_source[graded[i]] = true;
  }
  Diagnosis found;
  double work = 0;
  for (auto index = static_cast<int>(graph.nodes.size()); index-- > 0;) {
    const Node& node = graph.nodes[index];
    if (std::ranges::none_of(node.outputs, [&](ValueId id) { return is_source[id]; })) continue;
    for (const ValueId id : node.inputs) is_source[id] = true;
    if (!assignment.accelerated[index]) continue;
    found.at_fault[index] = "it leads to an output that magnifies fp16's rounding errors";
    work += graph.work(node);
  }
  return work > kCheapWork ? Diagnosis() : found;
}

}  // namespace dragonet
