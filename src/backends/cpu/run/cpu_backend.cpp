#include "backends/cpu/run/cpu_backend.h"

#include <deque>

#include "backends/cpu/run/chain.h"
#include "backends/cpu/run/interpreter.h"
#include "ops/dynamic.h"
#include "ops/quantized.h"

namespace dragonet::cpu {
namespace {

// With fixed shapes, the workspace holds the arena, then one step's views, then one kernel's scratch.
struct Partition {
  PartitionData data;
  // These three have one entry for each step. A dynamic partition's steps are prepared here only for its example
  // shapes, to validate them.
  std::vector<Op> ops;
  std::vector<PreparedStep> steps;
  mutable std::vector<WeightCache> caches;
  std::map<size_t, Chain> chains;  // The key is the index of a chain's first step.
  int64_t views_at = 0, scratch_at = 0;
};

Status prepare_step(Partition& partition, size_t index, const Environment& environment) {
  const StepData& step = partition.data.steps[index];
  const std::vector<Slot>& slots = partition.data.slots;
  DGN_LET(Op op, OpRegistry::instance().make(step.op, step.attributes));
  DGN_LET(Types inputs, slot_types(slots, step.inputs, false));
  DGN_LET(const Types outputs, slot_types(slots, step.outputs, true));
  const bool is_fed = index > 0 && partition.data.steps[index - 1].feeds_next;
  // An integer layer reads a little past the end of a quantized input. That is safe only in the workspace, where
  // something always follows it.
  const bool reads_quantized =
      !is_fed && !inputs.empty() && inputs[0].dtype == DType::kUInt8 && ops::as_integer_layer(op) != nullptr;
  DGN_REQUIRE(!reads_quantized || slots[step.inputs[0]].home == Home::kArena, step.op,
              " reads a quantized tensor that is not in its partition's arena");
  DGN_REQUIRE(!partition.data.dynamic || (!reads_quantized && step.first_column < 0), step.op, " needs fixed shapes");
  if (is_fed) {
    DGN_REQUIRE(!inputs.empty() && !partition.steps.back().outputs().empty(),
                "a chained step has no result, or the next step has no input");
    inputs[0] = partition.steps.back().outputs()[0];
  }
  if (const auto* sized = partition.ops.emplace_back(op).as<ops::Sized>()) {
    DGN_TRY(op.infer(inputs));
    DGN_REQUIRE(partition.data.dynamic, "a partition with fixed shapes has a step whose sizes vary");
    inputs.resize(inputs.size() - sized->bindings.size());
    DGN_LET(op, sized->resolve({}));
    DGN_REQUIRE(ops::as_integer_layer(op) == nullptr, "an integer layer's sizes cannot vary");
  }
  DGN_LET(PreparedStep prepared,
          PreparedStep::make(op, step, std::move(inputs), slots, environment, partition.caches[index]));
  DGN_REQUIRE(step.feeds_next ? outputs.empty() : step.first_column >= 0 || prepared.outputs() == outputs, step.op,
              " has outputs that differ from what its shape rule gives");
  partition.steps.push_back(std::move(prepared));
  return {};
}

Status prepare_chains(Partition& partition, Threads threads) {
  const PartitionData& data = partition.data;
  for (size_t first = 0, last = 0; first < data.steps.size(); first = ++last) {
    if (!data.steps[first].feeds_next) continue;
    while (last < data.steps.size() && data.steps[last].feeds_next) ++last;
    DGN_REQUIRE(last < data.steps.size() && !data.dynamic && !data.steps[first].inputs.empty(),
                "a chain needs an input, a last step and fixed shapes");
    DGN_LET(const Chain chain, Chain::make(std::span(partition.steps).subspan(first, last + 1 - first),
                                           data.slots[data.steps[first].inputs[0]].type, threads));
    partition.chains.emplace(first, chain);
  }
  return {};
}

class LoadedCpu final : public LoadedBackend {
 public:
  explicit LoadedCpu(Environment environment) : environment_(std::move(environment)) {}

  Status add(PartitionData stored) {
    Partition& partition = partitions_.emplace_back(Partition{std::move(stored)});
    const PartitionData& data = partition.data;
    DGN_TRY(expect_at_most(kMaxSteps, std::ssize(data.steps), "steps"));
    for (const auto* types : {&data.inputs, &data.outputs}) {
      for (const TensorType& type : *types) DGN_TRY(type.validate());
    }
    DGN_TRY(validate_slots(data.slots, {data.inputs, data.outputs, {}, environment_.constants, data.arena_bytes}));
    DGN_LET(const Types results, slot_types(data.slots, data.results, true));
    DGN_REQUIRE(data.dynamic ? results == data.outputs : std::ranges::none_of(data.slots, &Slot::dynamic),
                "a partition's results or slots do not agree with whether its shapes vary");
    partition.caches = std::vector<WeightCache>(data.steps.size());
    size_t most_views = 0;
    int64_t most_scratch = 0;
    for (size_t i = 0; i < data.steps.size(); ++i) {
      DGN_TRY(prepare_step(partition, i, environment_));
      most_views = std::max(most_views, data.steps[i].inputs.size() + data.steps[i].outputs.size());
      most_scratch = std::max(most_scratch, partition.steps[i].scratch_bytes());
    }
    DGN_TRY(prepare_chains(partition, Threads(environment_.settings.threads)));
    for (const auto& [first, chain] : partition.chains) most_scratch = std::max(most_scratch, chain.scratch_bytes());
    partition.views_at = round_up(data.arena_bytes, kAlignment);
    partition.scratch_at =
        partition.views_at + round_up(static_cast<int64_t>(most_views * sizeof(TensorView)), kAlignment);
    infos_.push_back({data.inputs, data.outputs, data.dynamic ? 0 : partition.scratch_at + most_scratch, data.dynamic});
    return {};
  }

  std::span<const PartitionInfo> partitions() const override { return infos_; }

  Status run(int index, Views inputs, Views outputs, std::byte* workspace, const RunOptions& options) const override {
    const Partition& partition = partitions_[index];
    const std::vector<Slot>& slots = partition.data.slots;
    const SlotMemory memory{inputs, outputs, {}, environment_.constants, workspace};
    auto* views = reinterpret_cast<TensorView*>(workspace + partition.views_at);
    for (size_t i = 0; i < partition.steps.size(); ++i) {
      DGN_TRY(options.check_interruption());
      const StepData& step = partition.data.steps[i];
      if (step.feeds_next) {
        const Chain& chain = partition.chains.find(i)->second;
        DGN_TRY(chain.run(slots, memory, views, workspace + partition.scratch_at, options.profile));
        i += chain.size() - 1;
        continue;
      }
      const Status status =
          partition.steps[i].run({memory.gather(slots, step.inputs, {views, step.inputs.size()}),
                                  memory.gather(slots, step.outputs, {views + step.inputs.size(), step.outputs.size()}),
                                  workspace + partition.scratch_at},
                                 options.profile);
      if (!status.ok()) return status.error().within(step.origin);
    }
    return {};
  }

  std::unique_ptr<DynamicPartition> instantiate(int index) const override {
    const Partition& partition = partitions_[index];
    if (!partition.data.dynamic) return nullptr;
    return std::make_unique<Interpreter>(partition.data, partition.ops, environment_, partition.caches);
  }

 private:
  Environment environment_;
  std::deque<Partition> partitions_;
  std::vector<PartitionInfo> infos_;
};

Result<std::unique_ptr<LoadedBackend>> load(const Tree& tree, std::span<const Bytes> constants,
                                            const BackendSettings& settings, const MemoryBudget& memory) {
  DGN_LET(BackendData data, parse<BackendData>(tree));
  auto backend = std::make_unique<LoadedCpu>(Environment{constants, settings, memory});
  for (PartitionData& partition : data.partitions) DGN_TRY(backend->add(std::move(partition)));
  return backend;
}

}  // namespace

constinit const Backend kBackend = {"cpu", false, load};

}  // namespace dragonet::cpu
