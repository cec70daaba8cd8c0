#include "compiler/trial/trace.h"

#include <cmath>

#include "base/half.h"
#include "compiler/assemble/assembler.h"
#include "compiler/graph/value_ranges.h"
#include "compiler/trial/accuracy.h"
#include "compiler/trial/choices.h"
#include "compiler/trial/selections.h"
#include "ops/quantized.h"
#include "ops/unary.h"

namespace dragonet {
namespace {

Status round_to_fp16(Tensor& tensor) {
  const DType dtype = tensor.type.dtype;
  if (!is_float(dtype)) return {};
  if (dtype == DType::kFloat32) {
    DGN_LET(const Tensor rounded, Tensor::allocate(tensor.type));
    std::ranges::transform(std::span(tensor.view().as<float>(), tensor.type.elements()), rounded.view().as<float>(),
                           [](float value) { return from_half(to_half(value)); });
    tensor = rounded;
    return {};
  }
  DGN_LET(const Tensor narrow, transformed(tensor, ops::Cast{DType::kFloat16}));
  DGN_LET(tensor, transformed(narrow, ops::Cast{dtype}));
  return {};
}

// A backend saturates a mask's huge values, which changes no result, so here they keep their exact values.
Status round_to_fp16(Tensor& tensor, bool is_mask) {
  const Tensor before = tensor;
  DGN_TRY(round_to_fp16(tensor));
  if (!is_mask || !is_float(tensor.type.dtype)) return {};
  const TensorView rounded = tensor.view();
  for (int64_t i = 0, count = tensor.type.elements(); i < count; ++i) {
    if (std::isinf(rounded.get(i))) rounded.set(i, before.view().get(i));
  }
  return {};
}

Status round_all(Tensors& tensors, const ValueIds& ids, const std::vector<bool>& masks) {
  for (size_t i = 0; i < ids.size(); ++i) DGN_TRY(round_to_fp16(tensors[i], masks[ids[i]]));
  return {};
}

void round_to_steps(const TensorView& tensor, double step) {
  for (int64_t i = 0, count = tensor.type.elements(); i < count; ++i)
    tensor.set(i, std::nearbyint(tensor.get(i) / step) * step);
}

Status round_constants(Graph& step, const Node& original, const std::vector<bool>& masks) {
  for (size_t i = 0; i < original.inputs.size(); ++i) {
    const ValueId id = step.nodes[0].inputs[i];
    if (!step.is_constant(id)) continue;
    Tensor constant = step.constant(id);
    DGN_TRY(round_to_fp16(constant, masks[original.inputs[i]]));
    step.values[id] = {constant.type, constant.bytes};
  }
  return {};
}

Tensors fetch(const Graph& graph, const Tensors& values, const ValueIds& ids) {
  Tensors tensors;
  for (const ValueId id : ids) tensors.push_back(graph.is_constant(id) ? graph.constant(id) : values[id]);
  return tensors;
}

// Returns use counts as if every value were also an output. An assertion's result is unused, but a Watch may read it.
std::vector<int> uses_when_watched(const Graph& graph) {
  std::vector<int> uses = graph.use_counts();
  for (int& count : uses) ++count;
  return uses;
}

// `position` is the index of the choice's result among the traced results.
void repeat_choices(std::span<const Tracer::Call> calls, size_t position, ValueId id, std::span<Tensors> values) {
  for (size_t call = 0; call < calls.size(); ++call) {
    if (calls[call].choices_of == nullptr && !calls[call].chooses_as_first) continue;
    const Tensor& given = calls[call].chooses_as_first ? values[0][id] : (*calls[call].choices_of)[position];
    if (given.type == values[call][id].type) values[call][id] = given;
  }
}

// Nearly vanishing logits, such as an untrained backbone's, are lost in fp16 but change no score. So a source of
// selections counts as exact if it is very close to that source in the run whose selections are copied.
void ignore_negligible_errors(std::span<const Tracer::Call> calls, const Selections& selections,
                              std::span<Tensors> results) {
  constexpr double kNegligibleError = 1e-5;
  for (size_t call = 0; call < calls.size(); ++call) {
    const Tensors* given = calls[call].chooses_as_first ? results.data() : calls[call].choices_of;
    const size_t end = results[call].size() - selections.results().size();
    for (size_t i = end - selections.sources().size(); i < end && given != nullptr; ++i) {
      if (compare((*given)[i].view(), results[call][i].view()).largest_error <= kNegligibleError)
        results[call][i] = (*given)[i];
    }
  }
}

// One node, loaded as a program for the Rounding that it was last run with.
class Step {
 public:
  Step(const Tracer& tracer, int index, std::span<const int> uses, const std::vector<bool>& masks)
      : tracer_(tracer),
        node_(tracer.method.graph.nodes[index]),
        part_(extract(tracer.method.graph, {&index, 1}, uses)),
        masks_(masks) {}

  bool has_same_operands(const Tensors& a, const Tensors& b) const {
    return std::ranges::all_of(
        part_.inputs, [&](ValueId id) { return a[id].bytes.data() == b[id].bytes.data() && a[id].type == b[id].type; });
  }

  Status run(const Rounding& rounding, Tensors& values) {
    Tensors operands = fetch(tracer_.method.graph, values, part_.inputs);
    if (const auto* op = node_.op.as<ops::FakeQuantize>(); op != nullptr && !rounding.integers && !operands.empty()) {
      // The exact run still clamps to the range, since quantizers drop a ReLU that the range implies.
      const ops::Unary clamp{"clamp", op->encoding.low(), op->encoding.high()};
      DGN_LET(values[node_.outputs[0]], transformed(operands[0], clamp));
      return {};
    }
    if (!session_ || rounding != loaded_) DGN_TRY(load(rounding));
    if (rounding.half) DGN_TRY(round_all(operands, part_.inputs, masks_));
    DGN_LET(Tensors results, run_on(*session_, 0, operands));
    if (const double step = rounding.half ? error_step() : 0; step > 0) round_to_steps(results[0].view(), step);
    if (rounding.half) DGN_TRY(round_all(results, part_.outputs, masks_));
    for (size_t i = 0; i < results.size(); ++i) values[part_.outputs[i]] = std::move(results[i]);
    return {};
  }

 private:
  double error_step() const {
    const BackendCompiler& backend = tracer_.target.first_choice();
    return node_.safeguards.precise ? 0 : backend.fp16_form(tracer_.method.graph, node_).error_step;
  }

  Status load(const Rounding& rounding) {
    Graph graph = part_.graph;
    graph.nodes[0].quantization = rounding.integers;
    if (rounding.half) DGN_TRY(round_constants(graph, node_, masks_));
    DGN_LET(const ProgramFile file, assemble_graph(std::move(graph), tracer_.target, false, &tracer_.model));
    DGN_LET(session_, tracer_.runner.load_here(file));
    loaded_ = rounding;
    return {};
  }

  const Tracer& tracer_;
  const Node& node_;
  Subgraph part_;
  const std::vector<bool>& masks_;
  std::unique_ptr<Session> session_;
  Rounding loaded_;
};

}  // namespace

Roundings roundings_of(const Graph& graph, const std::vector<bool>& accelerated) {
  Roundings roundings;
  for (const Node& node : graph.nodes)
    roundings.push_back(
        {node.quantization, !node.quantization && !accelerated.empty() && accelerated[roundings.size()]});
  return roundings;
}

Result<std::vector<Tensors>> Tracer::run_together(std::span<const Call> calls, const Watch& watch) const {
  const Graph& graph = method.graph;
  const std::vector<bool> masks = tolerates_saturation(graph);
  const std::vector<int> uses = uses_when_watched(graph);
  const ValueIds results = traced_results(graph);
  std::vector<int> uses_left = graph.use_counts();
  for (const ValueId id : results) ++uses_left[id];
  size_t next_choice = graph.outputs.size() + 1;
  const Selections selections(graph);
  size_t next_selection = results.size() - selections.results().size();
  std::vector<Tensors> values(calls.size(), Tensors(graph.values.size()));
  for (size_t call = 0; call < calls.size(); ++call) {
    for (size_t i = 0; i < graph.inputs.size(); ++i) values[call][graph.inputs[i]] = calls[call].inputs[i];
  }
  if (watch) DGN_TRY(watch(nullptr, values));
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    const auto rounding_of = [&](const Call& call) {
      return call.roundings != nullptr && !call.roundings->empty() ? (*call.roundings)[index] : Rounding();
    };
    Step step(*this, index, uses, masks);
    for (size_t call = 0; call < calls.size(); ++call) {
      if (runner.helper.poll) DGN_TRY(runner.helper.poll());
      if (call > 0 && rounding_of(calls[call]) == rounding_of(calls[0]) &&
          step.has_same_operands(values[call], values[0])) {
        for (const ValueId id : node.outputs) values[call][id] = values[0][id];
      } else {
        DGN_TRY(step.run(rounding_of(calls[call]), values[call]));
      }
    }
    if (selections.has(index)) {
      repeat_choices(calls, next_selection++, node.outputs[0], values);
    } else if (is_choice(graph, node)) {
      repeat_choices(calls, next_choice, node.outputs[0], values);
      next_choice += 2;
    }
    if (watch) DGN_TRY(watch(&node, values));
    for (const ValueId id : node.inputs) {
      if (--uses_left[id] > 0) continue;
      for (Tensors& own : values) own[id] = {};
    }
  }
  for (Tensors& own : values) own = fetch(graph, own, results);
  ignore_negligible_errors(calls, selections, values);
  return values;
}

Tensors Tracer::example() const {
  Tensors inputs = method.example;
  const std::map<int, Tensor>& given = method.recipe.example_states;
  for (const int state : method.states_read)
    inputs.push_back(given.contains(state) ? given.at(state) : model.states[state].initial);
  return inputs;
}

void Tracer::take_new_states(const Tensors& results, Tensors& inputs) const {
  for (size_t read = 0; read < method.states_read.size(); ++read) {
    for (size_t written = 0; written < method.states_written.size(); ++written) {
      if (method.states_read[read] == method.states_written[written])
        inputs[method.input_count() + read] = results[method.output_count() + written];
    }
  }
}

Result<Tensors> Tracer::run(const Tensors& inputs, const Visit& visit, const Roundings& roundings) const {
  const Call call{inputs, &roundings};
  const auto watch = [&](const Node* node, std::span<const Tensors> values) {
    for (const ValueId id : node != nullptr ? node->outputs : method.graph.inputs) visit(id, values[0][id]);
    return Status();
  };
  DGN_LET(auto outputs, run_together({&call, 1}, visit ? Watch(watch) : Watch()));
  return std::move(outputs[0]);
}

Result<Tensor> Tracer::run_node(int index, const Rounding& rounding, Tensors values) const {
  const std::vector<bool> masks = tolerates_saturation(method.graph);
  DGN_TRY(Step(*this, index, uses_when_watched(method.graph), masks).run(rounding, values));
  return values[method.graph.nodes[index].outputs[0]];
}

int64_t Tracer::calls_at_once() const {
  constexpr int64_t kBudgetBytes = int64_t{200} << 20;
  constexpr int64_t kMostCalls = 128;
  const Graph& graph = method.graph;
  std::vector<int> uses_left = graph.use_counts();
  int64_t live = 1;
  // The caller keeps the inputs.
  for (const ValueId id : graph.inputs) {
    live += graph.type(id).bytes();
    ++uses_left[id];
  }
  int64_t peak = live;
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.outputs) live += graph.type(id).bytes();
    peak = std::max(peak, live);
    for (const ValueId id : node.inputs) {
      if (--uses_left[id] == 0 && !graph.is_constant(id)) live -= graph.type(id).bytes();
    }
  }
  return std::clamp<int64_t>(kBudgetBytes / peak, 1, kMostCalls);
}

}  // namespace dragonet
