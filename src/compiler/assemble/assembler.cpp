#include "compiler/assemble/assembler.h"

#include "compiler/assemble/context_sizes.h"
#include "compiler/assemble/footprint.h"
#include "compiler/assemble/memory_planner.h"
#include "compiler/assemble/precompiled.h"
#include "ops/cache.h"
#include "ops/control.h"
#include "ops/dynamic.h"
#include "ops/quantized.h"

namespace dragonet {
namespace {

// The partitions that one backend is to compile, across all methods.
struct BackendWork {
  BackendCompiler* compiler;
  std::vector<Graph> partitions;
};

int32_t work_index(std::vector<BackendWork>& work, BackendCompiler* compiler) {
  const auto index = std::ranges::find(work, compiler, &BackendWork::compiler) - work.begin();
  if (index == std::ssize(work)) work.push_back({compiler, {}});
  return static_cast<int32_t>(index);
}

void pin_boundary(const Method& method, bool internal, SlotPlanner& memory) {
  const Graph& graph = method.graph;
  const auto named = static_cast<int>(method.input_count());
  for (int i = 0; i < std::ssize(graph.inputs); ++i) {
    memory.pin(graph.inputs[i], i < named ? Home::kInput : Home::kState, i < named ? i : method.states_read[i - named]);
  }
  for (size_t i = 0; i < method.output_count() && !internal; ++i) {
    const ValueId id = graph.outputs[i];
    if (!memory.is_pinned(id) && !graph.is_constant(id) && !graph.is_dynamic(id))
      memory.pin(id, Home::kOutput, static_cast<int64_t>(i));
  }
}

// Returns the name of a node's precision, or an empty string if it handles no floats or is precompiled.
std::string precision_of(const Graph& graph, const Node& node, const Target& target, bool accelerated) {
  if (node.quantization) return node.quantization->name();
  if (node.op.as<Precompiled>() != nullptr) return "";
  const auto is_real = [&](ValueId id) { return is_float(graph.type(id).dtype); };
  if (std::ranges::none_of(node.inputs, is_real) && !is_real(node.outputs[0])) return "";
  return accelerated ? std::string(target.precision.is_integer() ? "fp16" : target.precision.name())
                     : (graph.type(node.outputs[0]).dtype == DType::kFloat64 ? "fp64" : "fp32");
}

schema::Plan plan_method(const Method& method, const schema::Method& signature, const Assignment& assignment,
                         const Target& target, std::vector<BackendWork>& work, ConstantPool& pool) {
  const Graph& graph = method.graph;
  const std::vector<int> uses = graph.use_counts();
  SlotPlanner memory(graph, pool);
  pin_boundary(method, signature.internal, memory);
  schema::Plan plan{.method = method.signature};
  if (method.listed) plan.only_for = graph.types(std::span(graph.inputs).first(method.input_count()));
  const std::map<ValueId, const Node*> row_writes = find_row_writes(method);
  for (Partition& part : partition(graph, assignment)) {
    std::erase_if(part.nodes, [&](int index) { return row_writes.contains(graph.nodes[index].outputs[0]); });
    if (part.nodes.empty()) continue;
    BackendCompiler* compiler = (part.accelerated ? target.accelerator : target.cpu).get();
    const Node& first = graph.nodes[part.nodes[0]];
    if (const auto* control = first.op.as<ops::Control>()) {
      plan.steps.push_back({.kind = control->loops ? schema::StepKind::kWhile : schema::StepKind::kIf,
                            .methods = {control->first, control->second},
                            .inputs = memory.use(first.inputs),
                            .outputs = memory.use(first.outputs)});
    } else {
      const int32_t backend = work_index(work, compiler);
      Subgraph subgraph = extract(graph, part.nodes, uses);
      // Precompiled code fixes the order of its tensors, including any that are constant or unused.
      const bool has_own_order = first.op.as<Precompiled>() != nullptr;
      plan.steps.push_back({.backend = backend,
                            .partition = static_cast<int32_t>(work[backend].partitions.size()),
                            .inputs = memory.use(has_own_order ? first.inputs : subgraph.inputs),
                            .outputs = memory.use(has_own_order ? first.outputs : subgraph.outputs)});
      work[backend].partitions.push_back(std::move(subgraph.graph));
    }
    memory.next_step();
  }
  for (const int index : placed_nodes(method, assignment)) {
    const Node& node = graph.nodes[index];
    const bool accelerated = assignment.accelerated[index];
    plan.placement.push_back({std::string(ops::display_name(node.op)),
                              std::string((accelerated ? target.accelerator : target.cpu)->name()), node.origin.module,
                              node.origin.source, assignment.reasons[index],
                              precision_of(graph, node, target, accelerated)});
  }
  const size_t named = method.output_count();
  plan.outputs = memory.use(ValueIds(graph.outputs.begin(), graph.outputs.begin() + static_cast<int64_t>(named)));
  for (size_t i = named; i < graph.outputs.size(); ++i) {
    const auto rows = row_writes.find(graph.outputs[i]);
    const bool is_whole = rows == row_writes.end();
    const auto slots =
        memory.use(is_whole ? ValueIds{graph.outputs[i]} : ValueIds{rows->second->inputs[1], rows->second->inputs[2]});
    plan.state_writes.push_back({method.states_written[i - named], slots[0], is_whole ? -1 : slots[1],
                                 is_whole ? RowWrite() : RowWrite(*rows->second->op.as<ops::CacheUpdate>())});
  }
  SlotPlanner::Plan placed = memory.finish();
  plan.slots = std::move(placed.slots);
  plan.arena_bytes = placed.arena_bytes;
  return plan;
}

std::vector<schema::Port> nameless_ports(const Graph& graph, const ValueIds& ids) {
  std::vector<schema::Port> ports;
  for (const ValueId id : ids) {
    schema::Port& port = ports.emplace_back(schema::Port{"", graph.type(id)});
    for (int axis = 0; axis < port.type.rank() && graph.is_dynamic(id); ++axis) port.extents.push_back({axis});
  }
  return ports;
}

}  // namespace

std::map<ValueId, const Node*> find_row_writes(const Method& method) {
  const Graph& graph = method.graph;
  const std::vector<int> uses = graph.use_counts();
  const auto states = std::span(graph.inputs).subspan(method.input_count());
  const auto written = std::span(graph.outputs).subspan(method.output_count());
  std::map<ValueId, const Node*> writes;
  for (const Node& node : graph.nodes) {
    if (node.op.as<ops::CacheUpdate>() == nullptr || uses[node.outputs[0]] != 1 || graph.is_dynamic(node)) continue;
    const auto from = std::ranges::find(states, node.inputs[0]);
    const auto to = std::ranges::find(written, node.outputs[0]);
    const auto may_change = [&](ValueId id) {
      return graph.type(id).rank() == 4 && std::ranges::count(states, id) > 0;
    };
    if (from != states.end() && to != written.end() && !may_change(node.inputs[1]) && !may_change(node.inputs[2]) &&
        method.states_read[from - states.begin()] == method.states_written[to - written.begin()])
      writes[node.outputs[0]] = &node;
  }
  return writes;
}

NodeIds placed_nodes(const Method& method, const Assignment& assignment) {
  const Graph& graph = method.graph;
  const std::map<ValueId, const Node*> row_writes = find_row_writes(method);
  NodeIds nodes;
  for (const Partition& part : partition(graph, assignment)) {
    std::ranges::copy_if(part.nodes, std::back_inserter(nodes), [&](int index) {
      return graph.nodes[index].op.as<ops::FakeQuantize>() == nullptr &&
             !row_writes.contains(graph.nodes[index].outputs[0]);
    });
  }
  return nodes;
}

Result<schema::Variant> assemble_variant(const Model& model, std::span<const Assignment> assignments,
                                         const Target& target, ConstantPool& pool, StandIn* stand_in) {
  schema::Variant variant{target.name, std::string(target.precision.name())};
  std::vector<BackendWork> work;
  for (size_t i = 0; i < model.methods.size(); ++i) {
    const Method& method = model.methods[i];
    variant.plans.push_back(
        plan_method(method, model.signatures[method.signature], assignments[i], target, work, pool));
  }
  for (size_t i = 0; i < model.methods.size(); ++i) {
    for (const auto& [position_input, last_position] : smaller_contexts(model.methods[i], target)) {
      Method method = model.methods[i];
      DGN_LET(method.graph, up_to_position(std::move(method.graph), last_position));
      schema::Plan& plan = variant.plans.emplace_back(
          plan_method(method, model.signatures[method.signature], assignments[i], target, work, pool));
      plan.position_input = position_input;
      plan.last_position = last_position;
      plan.placement.clear();
    }
  }
  const auto methods = static_cast<int>(std::ranges::count_if(
      model.methods, [&](const Method& method) { return !model.signatures[method.signature].internal; }));
  for (const auto& [compiler, partitions] : work) {
    DGN_LET(variant.backends.emplace_back(), stand_in != nullptr
                                                 ? compiler->compile_for_file(partitions, methods, pool, *stand_in)
                                                 : compiler->compile(partitions, pool));
  }
  DGN_TRY(record_footprint(model, target, variant));
  return variant;
}

schema::Variant with_stand_in(schema::Variant variant, const StandIn& stand_in, ConstantPool& pool) {
  if (!stand_in) return variant;
  const schema::BackendData data = stand_in(pool);
  std::ranges::find(variant.backends, data.name, &schema::BackendData::name)->data = data.data;
  return variant;
}

ProgramFile assemble_file(const Model& model, std::vector<schema::Variant> variants, ConstantPool pool) {
  schema::Program program{.producer = "Dragonet " DRAGONET_VERSION, .metadata = model.metadata};
  program.variants = std::move(variants);
  program.methods = model.signatures;
  program.language_model = model.language_model;
  program.task = model.task;
  for (const StateVariable& state : model.states) {
    program.states.push_back({state.name, state.initial.type, pool.add(state.initial.bytes)});
  }
  return {std::move(program), pool.constants()};
}

Result<ProgramFile> assemble_graph(Graph graph, const Target& target, bool accelerated, const Model* caller) {
  const Assignment assignment(graph, accelerated);
  return assemble_graph(std::move(graph), target, assignment, caller);
}

Result<ProgramFile> assemble_graph(Graph graph, const Target& target, const Assignment& assignment,
                                   const Model* caller) {
  Model model;
  std::vector<Assignment> assignments;
  const bool calls = std::ranges::any_of(graph.nodes, is_control);
  model.signatures = calls && caller != nullptr ? caller->signatures : std::vector<schema::Method>(1);
  for (size_t i = 0; calls && caller != nullptr && i < caller->methods.size(); ++i) {
    if (!model.signatures[caller->methods[i].signature].internal) continue;
    assignments.emplace_back(model.methods.emplace_back(caller->methods[i]).graph, false);
  }
  model.signatures[0] = {"forward", nameless_ports(graph, graph.inputs), nameless_ports(graph, graph.outputs)};
  assignments.push_back(assignment);
  model.methods.push_back({.graph = std::move(graph)});
  ConstantPool pool;
  DGN_LET(schema::Variant variant, assemble_variant(model, assignments, target, pool));
  return assemble_file(model, {std::move(variant)}, std::move(pool));
}

}  // namespace dragonet
