#include "compiler/check/grader.h"

#include "compiler/assemble/assembler.h"
#include "compiler/check/fault_finder.h"
#include "compiler/check/graph_check.h"
#include "compiler/trial/accuracy.h"
#include "compiler/trial/choices.h"
#include "compiler/trial/tally.h"

namespace dragonet {

Grades Grader::grade(const Results& expected, const Results& actual) const {
  Grades grades;
  Tally tally(method_.graph);
  for (size_t i = 0; i < cases_.size(); ++i) {
    const size_t count = selects_ ? judged_results(method_.graph).size() : cases_[i].expected.size();
    grades.whole.resize(std::max(grades.whole.size(), count), kInfinity);
    for (size_t k = 0; k < count; ++k)
      grades.whole[k] = std::min(grades.whole[k], compare(expected[i][k].view(), actual[i][k].view()).decibels);
    // A case that only repeats the first would make a few elements look like a larger sample.
    const bool repeats = i > 0 && !expected[i].empty() && expected[i][0].bytes.data() == expected[0][0].bytes.data();
    if (!repeats) tally.add({expected[i].begin(), expected[i].begin() + static_cast<int64_t>(count)}, actual[i]);
  }
  // If PyTorch computed in 16 bits, its result is too coarse to judge small parts by. And nobody reads the parts of a
  // stage's results.
  const bool has_parts = pytorch_decibels(method_.graph) > kAcceleratorDecibels && !method_.recipe.is_stage();
  for (size_t k = 0; k < grades.whole.size(); ++k)
    grades.by_part.push_back(std::min(grades.whole[k], has_parts ? decibels_of(tally.ratio(k)) : kInfinity));
  return grades;
}

Grader::Results Grader::expected() const {
  Results results;
  for (const Case& own : cases_) results.push_back(own.expected);
  return results;
}

Result<Grader::Results> Grader::expected_beside(const Results& actual) const {
  return selects_ ? simulate({}, actual) : expected();
}

Result<Grader::Results> Grader::expected_at_ties(const Assignment& assignment, double seconds) const {
  const Graph& graph = method_.graph;
  Graph showing = graph;
  showing.outputs.clear();
  for (const Node& node : graph.nodes) {
    if (is_choice(graph, node)) showing.outputs.push_back(node.outputs[0]);
  }
  showing.outputs.insert(showing.outputs.end(), graph.outputs.begin(), graph.outputs.end());
  DGN_LET(const ProgramFile file, assemble_graph(showing, tracer_.target, assignment, &tracer_.model));
  std::vector<Runner::Call> runs;
  std::vector<Tracer::Call> traces;
  for (const Case& own : cases_) {
    runs.push_back({0, own.inputs});
    traces.push_back({own.inputs});
  }
  DGN_LET(const Results chosen, tracer_.runner.run_all_in_helper(file, runs, seconds));
  size_t next = 0;
  return tracer_.run_together(traces, [&](const Node* node, std::span<Tensors> values) {
    if (node == nullptr || !is_choice(graph, *node)) return Status();
    for (size_t i = 0; i < values.size(); ++i) {
      Tensor& exact = values[i][node->outputs[0]];
      if (differs_only_at_ties(node->op, values[i][node->inputs[0]], exact, chosen[i][next],
                               graph.is_quantized() ? kIntegerTie : kFloatTie))
        exact = chosen[i][next];
    }
    ++next;
    return Status();
  });
}

Result<Grader::Results> Grader::simulate(const Roundings& roundings, const Results& expected) const {
  std::vector<Tracer::Call> calls;
  for (size_t i = 0; i < cases_.size(); ++i)
    calls.push_back(
        {cases_[i].inputs, &roundings, expected[i].size() > method_.graph.outputs.size() ? &expected[i] : nullptr});
  return tracer_.run_together(calls, {});
}

Grades Grader::jumps_in_real_results(Grades grades) const {
  const Graph& graph = method_.graph;
  const auto orders = [](const Node& node) { return node.op.traits().decision == ops::Decision::kOrders; };
  const bool reorders = std::ranges::any_of(graph.nodes, orders);
  const std::vector<bool> is_whole = whole_values(graph);
  for (size_t i = 0; i < grades.by_part.size(); ++i) {
    if (reorders || is_whole[graph.outputs[i]]) grades.by_part[i] = kInfinity;
  }
  return grades;
}

}  // namespace dragonet
