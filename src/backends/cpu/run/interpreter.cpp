#include "backends/cpu/run/interpreter.h"

#include "ops/dynamic.h"
#include "ops/movement.h"

namespace dragonet::cpu {

Interpreter::Interpreter(const PartitionData& data, std::span<const Op> ops, const Environment& environment,
                         std::span<WeightCache> caches)
    : data_(data),
      ops_(ops),
      environment_(environment),
      caches_(caches),
      steps_(ops.size()),
      last_used_(ops.size()),
      values_(data.slots.size()),
      block_of_(data.slots.size()),
      results_(data.results.size()) {
  std::vector<bool> needed_later(data.slots.size());
  for (const SlotId id : data.results) needed_later[id] = true;
  for (size_t index = ops.size(); index-- > 0;) {
    for (const auto* ids : {&data.steps[index].outputs, &data.steps[index].inputs}) {
      for (const SlotId id : *ids) {
        if (!needed_later[id]) last_used_[index].push_back(id);
        needed_later[id] = true;
      }
    }
  }
}

Result<Views> Interpreter::run(Views inputs, const RunOptions& options) {
  for (Block& block : blocks_) block.users = 0;
  std::ranges::fill(block_of_, -1);
  for (size_t id = 0; id < values_.size(); ++id) {
    const Slot& slot = data_.slots[id];
    values_[id] = slot.home == Home::kInput ? inputs[slot.at] : TensorView{{slot.type.dtype, {0}}};
    if (slot.home == Home::kConstant) values_[id] = Tensor{slot.type, environment_.constants[slot.at]}.view();
  }
  for (size_t index = 0; index < steps_.size(); ++index) {
    DGN_TRY(options.check_interruption());
    if (const Status status = run_step(index, options.profile); !status.ok())
      return status.error().within(data_.steps[index].origin);
    for (const SlotId id : last_used_[index]) {
      if (block_of_[id] >= 0) --blocks_[block_of_[id]].users;
    }
  }
  for (size_t i = 0; i < results_.size(); ++i) results_[i] = values_[data_.results[i]];
  return results_;
}

Status Interpreter::prepare(size_t index, Views inputs, Views sizes) {
  StepState& state = steps_[index];
  const auto value_of = [](const TensorView& size) { return size.get_integer(0); };
  for (const TensorView& size : sizes) DGN_REQUIRE(size.type.rank() == 0, "a size must be a scalar, not ", size.type);
  if (state.prepared && std::ranges::equal(state.inputs, inputs, {}, {}, &TensorView::type) &&
      std::ranges::equal(state.sizes, sizes, {}, {}, value_of)) {
    return {};
  }
  state = {};
  for (const TensorView& input : inputs) state.inputs.push_back(input.type);
  for (const TensorView& size : sizes) state.sizes.push_back(value_of(size));
  const auto* sized = ops_[index].as<ops::Sized>();
  DGN_LET(const Op op, sized != nullptr ? sized->resolve(state.sizes) : Result<Op>(ops_[index]));
  DGN_LET(PreparedStep prepared,
          PreparedStep::make(op, data_.steps[index], state.inputs, data_.slots, environment_, caches_[index]));
  DGN_REQUIRE(prepared.outputs().size() == data_.steps[index].outputs.size(),
              "the step's number of outputs differs from what its shape rule gives");
  state.prepared = std::move(prepared);
  return {};
}

// Takes the first free block, whatever its size, so that every run assigns the blocks in the same way.
Result<int> Interpreter::borrow(int64_t bytes) {
  const auto index = std::ranges::find(blocks_, 0, &Block::users) - blocks_.begin();
  if (index == std::ssize(blocks_)) blocks_.emplace_back();
  DGN_TRY(environment_.memory.reserve(blocks_[index].buffer, bytes));
  blocks_[index].users = 1;
  return static_cast<int>(index);
}

Status Interpreter::run_step(size_t index, Profile* profile) {
  const StepData& step = data_.steps[index];
  const auto* sized = ops_[index].as<ops::Sized>();
  const size_t count = step.inputs.size() - (sized != nullptr ? sized->bindings.size() : 0);
  views_.clear();
  for (const SlotId id : step.inputs) views_.push_back(values_[id]);
  DGN_TRY(prepare(index, Views(views_).first(count), Views(views_).subspan(count)));
  const PreparedStep& prepared = *steps_[index].prepared;  // NOLINT(bugprone-unchecked-optional-access): just prepared.

  if (ops::display_name(ops_[index]) == ops::Reshape::name() && count == 1 && block_of_[step.inputs[0]] >= 0 &&
      prepared.outputs()[0].bytes() == views_[0].type.bytes()) {
    values_[step.outputs[0]] = {prepared.outputs()[0], views_[0].data};
    ++blocks_[block_of_[step.outputs[0]] = block_of_[step.inputs[0]]].users;
    return {};
  }
  // This is reserved in every run, because a failed attempt to grow the buffer frees it.
  DGN_TRY(environment_.memory.reserve(scratch_, prepared.scratch_bytes()));
  views_.resize(count);
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    const SlotId id = step.outputs[i];
    DGN_LET(block_of_[id], borrow(prepared.outputs()[i].bytes()));
    views_.push_back(values_[id] = {prepared.outputs()[i], blocks_[block_of_[id]].buffer.data()});
  }
  return prepared.run({Views(views_).first(count), Views(views_).subspan(count), scratch_.data()}, profile);
}

}  // namespace dragonet::cpu
