#include "compiler/ranges/branch_examples.h"

#include "compiler/ranges/stress_inputs.h"
#include "ops/control.h"

namespace dragonet::ranges {

Status give_examples_to_branches(Model& model, const Target& target, const Runner& runner) {
  std::vector<const Method*> callers;
  for (const Method& method : model.methods) {
    if (!model.signatures[method.signature].internal && method.has_example()) callers.push_back(&method);
  }
  for (size_t next = 0; next < callers.size(); ++next) {
    const Graph& graph = callers[next]->graph;
    if (std::ranges::none_of(graph.nodes, is_control)) continue;
    const auto watch = [&](const Node* node, std::span<const Tensors> values) {
      const auto* control = node != nullptr ? node->op.as<ops::Control>() : nullptr;
      for (Method& part : model.methods) {
        if (control == nullptr || !part.example.empty() ||
            (part.signature != control->first && part.signature != control->second))
          continue;
        for (const ValueId id : std::span(node->inputs).last(part.input_count()))
          part.example.push_back(graph.is_constant(id) ? graph.constant(id) : values[0][id]);
        callers.push_back(&part);
      }
      return Status();
    };
    Runner bounded = runner;
    bounded.settings.max_loop_rounds = kMostLoopRounds;
    const Tracer tracer{model, *callers[next], target, bounded};
    const Tracer::Call call{tracer.example()};
    // A branch that the example does not take may well fail on it.
    const auto results = tracer.run_together({&call, 1}, watch);
    if (!results.ok() && results.error().code() == ErrorCode::kCancelled) return results.error();
  }
  return {};
}

}  // namespace dragonet::ranges
