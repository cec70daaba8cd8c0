#include "runtime/executor.h"

#include "runtime/probe.h"
#include "runtime/signature.h"

namespace dragonet {
namespace {

using schema::StepKind;

Result<bool> truth_of(Views condition) {
  DGN_REQUIRE(!condition.empty() && condition[0].type.elements() == 1,
              "the condition of a branch or loop must have one element");
  return condition[0].get(0) != 0;
}

// Copies `values` into `buffers`, where they outlive their source, and points `copies` at them.
Status keep(const MemoryBudget& memory, Views values, std::span<Buffer> buffers, std::span<TensorView> copies) {
  DGN_REQUIRE(values.size() == buffers.size(), "a branch or loop gives the wrong number of results");
  for (size_t i = 0; i < values.size(); ++i) {
    DGN_TRY(memory.reserve(buffers[i], values[i].type.bytes()));
    const TensorView copy{values[i].type, buffers[i].data()};
    convert(values[i], copy);
    copies[i] = copy;
  }
  return {};
}

// Passes results from a step's own memory to their slots: by reference if the slot is dynamic, and otherwise by copy.
Status deliver(Executor::Frame& frame, const SlotMemory& memory, std::span<const SlotId> ids, Views results) {
  for (size_t i = 0; i < ids.size(); ++i) {
    if (frame.plan().slots[ids[i]].dynamic) {
      frame.computed[ids[i]] = results[i];
      continue;
    }
    const TensorView place = memory.view(frame.plan().slots, ids[i]);
    DGN_REQUIRE(place.type == results[i].type, "these inputs give a result ", results[i].type,
                " where the model expects ", place.type);
    convert(results[i], place);
  }
  return {};
}

}  // namespace

Status Executor::prepare(const Program& program, Views states) {
  program_ = &program;
  states_ = states;
  const schema::Program& description = program.file().program;
  DGN_LET(workspace_, program.allocate(program.workspace_bytes()));

  // Only internal methods run inside others, so the rest share one arena.
  const auto is_internal = [&](const schema::Plan& plan) { return description.methods[plan.method].internal; };
  Buffer shared;
  for (const Program::Route& route : program.routes())
    DGN_TRY(program.memory().reserve(shared, is_internal(*route.plan) ? 0 : route.plan->arena_bytes));
  for (const Program::Route& route : program.routes()) {
    const schema::Plan& plan = *route.plan;
    Frame& frame = frames_.emplace_back(Frame{&route, is_internal(plan) ? Buffer() : shared});
    DGN_TRY(program.memory().reserve(frame.arena, plan.arena_bytes));
    frame.computed.resize(plan.slots.size());
    frame.results.resize(plan.outputs.size());
    for (const schema::Step& step : plan.steps) {
      const bool is_partition = step.kind == StepKind::kPartition;
      frame.partitions.push_back(is_partition ? program.backend(route, step).instantiate(step.partition) : nullptr);
      frame.carried.emplace_back(is_partition ? 0 : 2 * step.outputs.size());
      frame.step_inputs.resize(std::max(frame.step_inputs.size(), step.inputs.size()));
      frame.step_outputs.resize(std::max(frame.step_outputs.size(), step.outputs.size()));
    }
  }
  return {};
}

Executor::Frame* Executor::fastest_form(Frame& whole, Views inputs) {
  for (Frame& frame : frames_) {
    const schema::Plan& plan = frame.plan();
    if (frame.route->variant == whole.route->variant && plan.is_form_of(whole.plan()) &&
        *inputs[plan.position_input].as<int64_t>() <= plan.last_position)
      return &frame;
  }
  return &whole;
}

Result<Executor::Frame*> Executor::select(int method, Views inputs) {
  const auto& methods = program_->file().program.methods;
  DGN_REQUIRE(method >= 0 && method < std::ssize(methods), "there is no method ", method);
  DGN_TRY(check_count("input", methods[method], methods[method].inputs, inputs.size()));
  DGN_TRY(check_memory(methods[method], inputs));
  // A shape that was listed in `shapes` was traced separately, so it need not be within the method's bounds.
  for (Frame& frame : frames_) {
    const auto& wanted = frame.plan().only_for;
    if (frame.plan().method != method || frame.plan().position_input >= 0) continue;
    if (wanted.empty()) DGN_TRY(check_inputs(methods[method], inputs));
    if (wanted.empty() || std::ranges::equal(wanted, inputs, {}, {}, &TensorView::type))
      return fastest_form(frame, inputs);
  }
  std::vector<std::string> listed;
  for (const Frame& frame : frames_) {
    if (frame.plan().method == method && frame.plan().position_input < 0)
      listed.push_back(cat("(", join(frame.plan().only_for), ")"));
  }
  return invalid(methods[method].name, " was compiled for ", program_->variant().target, " with the input shapes ",
                 join(listed, " and "), ", not (",
                 join(inputs, ", ", [](const TensorView& input) { return input.type; }),
                 "); add these to `shapes`, or give dynamic_shapes and add 'cpu' to the targets");
}

SlotMemory Executor::memory(const Frame& frame, Views inputs, Views outputs) const {
  return {inputs, outputs, states_, program_->file().constants, frame.arena.data(), frame.computed};
}

Result<Views> Executor::run(Frame& frame, Views inputs, Views outputs, const RunOptions& options) {
  DGN_REQUIRE(!frame.running && depth_ <= kMaxNesting, "its branches and loops nest deeper than ", kMaxNesting);
  if (depth_ == 0) rounds_ = 0;
  slot_at_fault_ = nullptr;
  // Clears the last run's results, whose memory may have moved.
  std::ranges::fill(frame.computed, TensorView{{DType::kFloat32, {0}}});
  const SlotMemory slots = memory(frame, inputs, outputs);
  frame.running = true;
  ++depth_;
  const Status status = run_steps(frame, slots, options);
  --depth_;
  frame.running = false;
  DGN_TRY(status);
  return slots.gather(frame.plan().slots, frame.plan().outputs, frame.results);
}

Status Executor::run_steps(Frame& frame, const SlotMemory& memory, const RunOptions& options) {
  const schema::Plan& plan = frame.plan();
  int at_fault = -1;
  RunOptions own = options;
  own.input_at_fault = &at_fault;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    DGN_TRY(options.check_interruption());
    at_fault = -1;
    Status status = run_step(frame, i, memory, own);
    if (status.ok()) continue;
    if (at_fault >= 0 && at_fault < std::ssize(plan.steps[i].inputs)) {
      const Slot& slot = plan.slots[plan.steps[i].inputs[at_fault]];
      // The inputs of a branch or a loop are not the caller's.
      if (slot.home == Home::kState || (slot.home == Home::kInput && depth_ == 1)) slot_at_fault_ = &slot;
    }
    return status;
  }
  return {};
}

Status Executor::run_step(Frame& frame, size_t index, const SlotMemory& memory, const RunOptions& options) {
  const schema::Plan& plan = frame.plan();
  const schema::Step& step = plan.steps[index];
  const Views inputs = memory.gather(plan.slots, step.inputs, frame.step_inputs);
  if (step.kind == StepKind::kPartition && frame.partitions[index] == nullptr) {
    const Views outputs = memory.gather(plan.slots, step.outputs, frame.step_outputs);
    return program_->backend(*frame.route, step).run(step.partition, inputs, outputs, workspace_.data(), options);
  }
  DGN_LET(const Views results,
          frame.partitions[index] ? frame.partitions[index]->run(inputs, options) : run_control(frame, index, options));
  return deliver(frame, memory, step.outputs, results);
}

Status Executor::run_probe(size_t plan, const RunOptions& options) {
  Frame& frame = frames_[plan];
  const schema::Plan& own = frame.plan();
  if (own.probe.steps == 0) return {};
  const schema::Method& method = program_->file().program.methods[own.method];
  // The inputs, and then the outputs.
  const size_t input_count = method.inputs.size();
  std::vector<TensorView> tensors(input_count + own.outputs.size());
  std::vector<Buffer> buffers(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    tensors[i].type = i >= input_count ? own.slots[own.outputs[i - input_count]].type
                                       : (own.only_for.empty() ? method.inputs[i].type : own.only_for[i]);
    DGN_LET(buffers[i], program_->memory().allocate(tensors[i].type.bytes()));
    tensors[i].data = buffers[i].data();
    if (i < input_count) fill_with_noise(tensors[i], own.probe.inputs[i], i);
  }
  std::ranges::fill(frame.computed, TensorView{{DType::kFloat32, {0}}});
  const SlotMemory slots = memory(frame, Views(tensors).first(input_count), Views(tensors).subspan(input_count));
  int refused_input = -1;
  RunOptions chosen{options.performance, options.priority, options.log_level};
  chosen.input_at_fault = &refused_input;
  for (int32_t step = 0; step < own.probe.steps; ++step) {
    Status status = run_step(frame, step, slots, chosen);
    // Guards on a partition's inputs run on the CPU, so their failure blames the noise and not the accelerator.
    if (!status.ok()) return refused_input >= 0 ? Status() : std::move(status);
    for (const schema::Expectation& expected : own.probe.expected) {
      if (expected.step == step && !meets(slots.view(own.slots, expected.slot), expected))
        return fail(ErrorCode::kOutOfRange, "'", method.name, "' gave a wrong result");
    }
  }
  return {};
}

// Branches count too, as nested ones can double the work with each level.
Status Executor::count_round() {
  DGN_REQUIRE(++rounds_ <= program_->max_loop_rounds(), "its loops and branches have not ended after ",
              program_->max_loop_rounds(), " rounds; if the model needs more, load it with a larger max_loop_rounds");
  return {};
}

Result<Views> Executor::call(int method, Views inputs, const RunOptions& options) {
  DGN_LET(Frame* const frame, select(method, inputs));
  DGN_REQUIRE(program_->file().program.methods[method].internal, "a branch or loop runs a method that is not internal");
  return run(*frame, inputs, {}, options);
}

Result<Views> Executor::run_control(Frame& frame, size_t index, const RunOptions& options) {
  const schema::Step& step = frame.plan().steps[index];
  const auto inputs = std::span(frame.step_inputs).first(step.inputs.size());
  const auto results = std::span(frame.step_outputs).first(step.outputs.size());
  const auto buffers = [&](size_t half) {
    return std::span(frame.carried[index]).subspan(half * results.size(), results.size());
  };
  // This counts a branch or a loop's first iteration, even if the loop has no iterations.
  DGN_TRY(count_round());
  if (step.kind == StepKind::kIf) {
    DGN_LET(const bool holds, truth_of(inputs));
    DGN_LET(const Views given, call(step.methods[holds ? 0 : 1], inputs.subspan(1), options));
    DGN_TRY(keep(program_->memory(), given, buffers(0), results));
    return results;
  }
  // An iteration's results may be its own inputs in another order, so iterations alternate between two sets of buffers.
  for (size_t round = 0;; ++round) {
    const size_t half = round % 2;
    DGN_TRY(options.check_interruption());
    DGN_LET(const Views condition, call(step.methods[0], inputs, options));
    DGN_LET(const bool holds, truth_of(condition));
    if (!holds) {
      DGN_TRY(keep(program_->memory(), inputs.first(results.size()), buffers(half), results));
      return results;
    }
    if (round > 0) DGN_TRY(count_round());
    DGN_LET(const Views next, call(step.methods[1], inputs, options));
    DGN_TRY(keep(program_->memory(), next, buffers(half), inputs));
  }
}

Status Executor::write_states(const Frame& frame, Views inputs, Views outputs) const {
  const auto& writes = frame.plan().state_writes;
  const auto view = [&](SlotId id) { return memory(frame, inputs, outputs).view(frame.plan().slots, id); };
  for (const schema::StateWrite& write : writes) {
    if (write.position >= 0)
      DGN_TRY(write.rows.expect_room(states_[write.state].type, view(write.value).type, view(write.position)));
  }
  // Row writes come first, because their position may itself be a state that is about to change.
  for (const schema::StateWrite& write : writes) {
    if (write.position >= 0) write.rows.write(states_[write.state], view(write.value), view(write.position));
  }
  for (const schema::StateWrite& write : writes) {
    if (write.position < 0) convert(view(write.value), states_[write.state]);
  }
  return {};
}

}  // namespace dragonet
