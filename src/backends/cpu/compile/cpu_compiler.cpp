#include "backends/cpu/compile/cpu_compiler.h"

#include <map>
#include <set>

#include "backends/cpu/compile/attention_layout.h"
#include "backends/cpu/compile/chains.h"
#include "backends/cpu/compile/concats.h"
#include "backends/cpu/compile/float_weights.h"
#include "backends/cpu/compile/fp16_plan.h"
#include "backends/cpu/compile/integers.h"
#include "backends/cpu/compile/matrix_loops.h"
#include "backends/cpu/compile/quantized_storage.h"
#include "backends/cpu/compile/rewrites.h"
#include "backends/cpu/run/cpu_backend.h"
#include "backends/cpu/run/schema.h"
#include "compiler/assemble/memory_planner.h"
#include "compiler/graph/layers.h"
#include "compiler/graph/value_ranges.h"
#include "compiler/passes/layout.h"
#include "compiler/passes/passes.h"
#include "ops/matmul.h"
#include "ops/movement.h"

namespace dragonet::cpu {
namespace {

bool is_reshape(const Node& node) { return node.op.as<ops::Reshape>() != nullptr; }

// A reshape is a view of its input. If the reshape is an output, its input is computed directly into the caller's
// memory. It is a copy only if the input's memory is already fixed elsewhere. Returns the reshapes that are views.
std::set<ValueId> pin_outputs(const Graph& graph, SlotPlanner& memory) {
  std::map<ValueId, int64_t> output_numbers;
  for (int64_t i = 0; i < std::ssize(graph.outputs); ++i) output_numbers[graph.outputs[i]] = i;
  std::set<ValueId> views;
  for (const Node& node : graph.nodes) {
    if (is_reshape(node)) {
      const bool both_fixed = output_numbers.contains(node.outputs[0]) && memory.is_pinned(node.inputs[0]);
      if (!both_fixed && !graph.is_constant(node.inputs[0])) {
        views.insert(node.outputs[0]);
        memory.alias(node.outputs[0], node.inputs[0]);
      }
    }
    for (const ValueId id : node.outputs) {
      if (output_numbers.contains(id)) memory.pin(id, Home::kOutput, output_numbers[id]);
    }
  }
  return views;
}

Result<PartitionData> lower(Graph partition, ConstantPool& pool, FloatWeights& floats, IntegerLayers& integers) {
  DGN_TRY(passes::slice_early(partition));
  DGN_TRY(fuse_rotaries(partition));
  DGN_LET(Graph graph, to_channels_last(partition));
  DGN_TRY(widen_to_fp32(graph));
  DGN_TRY(lower_operand_quantization(graph));
  DGN_TRY(fuse_residuals(graph));
  DGN_TRY(attend_in_place(graph));
  DGN_LET(const auto merged_groups, merge_narrow_groups(graph));
  DGN_TRY(floats.tie_lookups(graph));
  DGN_TRY(integers.lower_quantization(graph));
  DGN_TRY(fuse_channel_scales(graph));
  DGN_TRY(keep_tensors_quantized(graph));
  DGN_LET(const std::vector<Place> places, concatenate_in_place(graph));
  const std::vector<bool> feeds_next = find_chains(graph);
  const std::vector<HalfUse> fp16_uses = plan_fp16(graph, merged_groups);
  DGN_LET(std::vector<StepData> steps, floats.pack(graph, merged_groups));

  PartitionData data{
      .inputs = graph.types(graph.inputs), .outputs = graph.types(graph.outputs), .dynamic = graph.is_dynamic()};
  SlotPlanner memory(graph, pool);
  for (int64_t i = 0; i < std::ssize(graph.inputs); ++i) memory.pin(graph.inputs[i], Home::kInput, i);
  const std::set<ValueId> views = data.dynamic ? std::set<ValueId>() : pin_outputs(graph, memory);
  ValueId chain_input = 0;
  for (size_t i = 0; i < steps.size(); ++i) {
    const Node& node = graph.nodes[i];
    if (views.contains(node.outputs[0]) || places[i].is_assembled) continue;
    for (const ValueId id : node.outputs) {
      if (data.dynamic) memory.pin(id, Home::kComputed, 0);
    }
    ValueIds inputs = node.inputs;
    if (i > 0 && feeds_next[i - 1]) inputs[0] = chain_input;
    chain_input = inputs.empty() ? 0 : inputs[0];
    steps[i].inputs = memory.use(inputs);
    steps[i].half = fp16_uses[i];
    steps[i].feeds_next = feeds_next[i];
    // All the tensors that a chain reads and writes are alive at once.
    if (!feeds_next[i]) {
      steps[i].outputs = memory.use(places[i].whole >= 0 ? ValueIds{places[i].whole} : node.outputs);
      steps[i].first_column = places[i].first_column;
      memory.next_step();
    }
    data.steps.push_back(std::move(steps[i]));
  }
  if (data.dynamic) data.results = memory.use(graph.outputs);
  SlotPlanner::Plan placed = memory.finish();
  data.slots = std::move(placed.slots);
  data.arena_bytes = placed.arena_bytes;
  return data;
}

class CpuCompiler final : public BackendCompiler {
 public:
  std::string_view name() const override { return kBackend.name; }

  Result<std::vector<std::string>> refusals(const Graph& graph) override {
    return std::vector<std::string>(graph.nodes.size());
  }

  std::optional<IntegerForm> integer_form(const Graph& graph, const Node& node,
                                          const Precision& precision) const override {
    return cpu::integer_form(graph, node, precision);
  }

  bool can_read_quantized(const Graph& graph, const Node& node) const override {
    return cpu::can_read_quantized(graph, node);
  }

  bool has_fp16_form(const Graph& graph, const Node& node) const override { return cpu::has_fp16_form(graph, node); }

  CostModel cost_model() const override { return {.rates = {1, 2, 4, 4}, .weight_byte = 4}; }

  const MatrixLoops* matrix_loops() const override { return &fastest_matrix_loops(); }

  Result<schema::BackendData> compile(std::span<const Graph> partitions, ConstantPool& pool) override {
    BackendData data;
    std::map<int64_t, int64_t> weight_sizes;
    int64_t arena_bytes = 0;
    FloatWeights floats(partitions, pool);
    IntegerLayers integers(partitions);
    for (const Graph& graph : partitions) {
      DGN_LET(PartitionData partition, lower(graph, pool, floats, integers));
      for (const Slot& slot : partition.slots) {
        if (slot.home == Home::kConstant) weight_sizes[slot.at] = slot.type.bytes();
      }
      arena_bytes = std::max(arena_bytes, partition.arena_bytes);
      data.partitions.push_back(std::move(partition));
    }
    int64_t stored_bytes = 0;
    for (const auto& [id, size] : weight_sizes) stored_bytes += size;
    return schema::BackendData{std::string(name()), to_tree(data),
                               Tree::Map{{"stored_bytes", stored_bytes}, {"arena_bytes", arena_bytes}}};
  }
};

}  // namespace

std::shared_ptr<BackendCompiler> make_compiler() { return std::make_shared<CpuCompiler>(); }

}  // namespace dragonet::cpu
