#include "runtime/session.h"

#include "base/log.h"
#include "base/strided.h"
#include "runtime/out_of_range.h"

namespace dragonet {
namespace {

bool is_dense(const Shape& shape, const Dims& strides) {
  const Dims dense = dense_strides(shape);
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != dense[axis]) return false;
  }
  return true;
}

struct NewTensors final : Outputs {
  Result<std::byte*> place(size_t index, const TensorType& type) override {
    tensors.resize(std::max(tensors.size(), index + 1));
    DGN_LET(tensors[index], Tensor::allocate(type));
    return tensors[index].view().data;
  }

  std::vector<Tensor> tensors;
};

}  // namespace

Result<std::unique_ptr<Session>> Session::create(std::shared_ptr<const Program> program) {
  auto session = std::make_unique<Session>();
  session->program_ = std::move(program);
  session->running_ = &session->program_->current();
  DGN_TRY(session->allocate_states());
  session->reset();
  DGN_TRY(session->prepare(*session->running_, session->executor_));
  return session;
}

// A context maps the whole of each buffer that it reads, so only states with the same readers share a buffer.
Status Session::allocate_states() {
  const std::span<const uint64_t> readers = running_->state_readers();
  for (const schema::State& state : program_->file().program.states) states_.push_back({state.type, nullptr});
  state_memory_ = std::vector<Buffer>(states_.size());
  const auto room = [&](size_t i) { return round_up(states_[i].type.bytes(), kAlignment); };
  for (size_t first = 0; first < states_.size(); ++first) {
    if (states_[first].data != nullptr) continue;
    int64_t bytes = 0;
    for (size_t i = first; i < states_.size(); ++i) bytes += readers[i] == readers[first] ? room(i) : 0;
    DGN_LET(state_memory_[first], running_->allocate(bytes));
    std::byte* next = state_memory_[first].data();
    for (size_t i = first; i < states_.size(); ++i) {
      if (readers[i] == readers[first]) states_[i].data = std::exchange(next, next + room(i));
    }
  }
  return {};
}

Status Session::prepare(const Program& program, std::unique_ptr<Executor>& executor) const {
  if (executor != nullptr) return {};
  auto fresh = std::make_unique<Executor>();
  DGN_TRY(fresh->prepare(program, states_));
  executor = std::move(fresh);
  return {};
}

std::unique_lock<TurnMutex> Session::take_turn() {
  std::unique_lock turn(mutex_);
  if (mutex_.was_abandoned())
    abandon(executor_, fallback_, fallback_reason_, profile_, staging_, inputs_, outputs_, is_placed_);
  return turn;
}

void Session::reset() {
  const auto turn = take_turn();
  const ForkDelay whole;
  const ProgramFile& file = program_->file();
  for (size_t i = 0; i < states_.size(); ++i) {
    std::ranges::copy(file.constants[file.program.states[i].initial].span(), states_[i].data);
  }
}

std::vector<Profile::Event> Session::profile() {
  const auto turn = take_turn();
  return profile_.events;
}

std::string Session::fallback_reason() {
  const auto turn = take_turn();
  return fallback_reason_;
}

Status Session::make_dense(std::span<const Input> inputs) {
  staging_.resize(std::max(staging_.size(), inputs.size()));
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [view, strides] = inputs[i];
    if (!strides || is_dense(view.shape(), *strides)) continue;
    DGN_TRY(program_->memory().reserve(staging_[i], view.type.bytes()));
    copy_strided(view.shape(), size_of(view.type.dtype), view.data, *strides, staging_[i].data(),
                 dense_strides(view.shape()));
    inputs_[i].data = staging_[i].data();
  }
  return {};
}

Status Session::run(int method, std::span<const Input> inputs, Outputs& outputs, const RunOptions& options) {
  const auto turn = take_turn();
  is_placed_.clear();
  while (true) {
    Status status = run_variant(method, inputs, outputs, options);
    const Program* const next = status.ok() ? nullptr : running_->fail_over(status.error());
    if (next == nullptr) return status;
    // All variants share one state layout, so the next variant continues where this one stopped.
    running_ = next;
    executor_.reset();
  }
}

Status Session::run_probe(size_t plan) {
  const auto turn = take_turn();
  DGN_TRY(prepare(*running_, executor_));
  return executor_->run_probe(plan, program_->options());
}

Status Session::run_variant(int method, std::span<const Input> inputs, Outputs& outputs, const RunOptions& options) {
  DGN_TRY(prepare(*running_, executor_));
  RunOptions chosen = options.or_else(program_->options());
  profile_.events.clear();
  fallback_reason_.clear();
  if (chosen.profiling >= Profiling::kBasic) chosen.profile = &(profile_ = {});
  inputs_.clear();
  for (const Input& input : inputs) inputs_.push_back(input.view);
  DGN_LET(Executor::Frame* const frame, executor_->select(method, inputs_));
  DGN_TRY(make_dense(inputs));
  outputs_.resize(frame->plan().outputs.size());
  is_placed_.resize(outputs_.size());
  Slot beyond_limit;
  if (const Status limits = check_input_limits(frame->plan(), inputs_, beyond_limit); !limits.ok())
    return fall_back(method, limits.error(), &beyond_limit, outputs, chosen);
  Status status = run_plan(*executor_, *frame, outputs, chosen);
  return status.ok() ? status : fall_back(method, status.error(), executor_->slot_at_fault(), outputs, chosen);
}

Status Session::run_plan(Executor& executor, Executor::Frame& frame, Outputs& outputs, const RunOptions& options) {
  const schema::Plan& plan = frame.plan();
  const auto varies = [&](size_t i) { return plan.slots[plan.outputs[i]].dynamic; };
  int64_t output_bytes = 0;
  const auto place = [&](size_t i, const TensorType& type) -> Status {
    DGN_TRY(program_->memory().expect_room(output_bytes += type.bytes()));
    // The caller is asked for each output's memory only once, even if a second variant reruns the call.
    if (std::exchange(is_placed_[i], 1) != 0) {
      DGN_REQUIRE(outputs_[i].type == type, "one variant gives ", outputs_[i].type, " where another gives ", type);
      return {};
    }
    outputs_[i].type = type;
    DGN_LET(outputs_[i].data, outputs.place(i, type));
    return {};
  };
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!varies(i)) DGN_TRY(place(i, plan.slots[plan.outputs[i]].type));
  }
  DGN_LET(const Views results, executor.run(frame, inputs_, outputs_, options));
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (varies(i)) DGN_TRY(place(i, results[i].type));
    if (results[i].data != outputs_[i].data) convert(results[i], outputs_[i]);
  }
  if (plan.state_writes.empty()) return {};
  DGN_TRY(options.check_interruption(true));
  const ForkDelay whole;
  return executor.write_states(frame, inputs_, outputs_);
}

Status Session::fall_back(int method, const Error& cause, const Slot* at_fault, Outputs& outputs,
                          const RunOptions& options) {
  if (cause.code() != ErrorCode::kOutOfRange) return cause;
  std::string reason = describe_out_of_range(*running_, method, inputs_, at_fault, cause.message());
  if (!running_->has_fallback()) {
    return fail(ErrorCode::kOutOfRange, reason,
                "; scale the input, compile with examples of this size, or add 'cpu' to the targets",
                program_->file().program.variants.size() > 1 ? " and use a build that has the CPU backend" : "");
  }
  const Result<Executor::Frame*> frame = select_fallback(method);
  if (!frame.ok()) {
    return fail(ErrorCode::kOutOfRange, reason, "; scale the input, or compile with examples of this size. ",
                "The CPU variant cannot take the call: ", frame.error().message());
  }
  // The CPU variant falls back from fp16 to fp32. The target stays the same, so no fallback reason is recorded.
  if (running_->variant().target == "cpu") {
    log_line(cat("Running in fp32, as ", reason));
  } else {
    running_->log_cpu_fallback(reason);
    fallback_reason_ = std::move(reason);
  }
  return run_plan(*fallback_, **frame, outputs, options);
}

Result<Executor::Frame*> Session::select_fallback(int method) {
  DGN_LET(const Program* const program, running_->fallback());
  DGN_TRY(prepare(*program, fallback_));
  return fallback_->select(method, inputs_);
}

Result<std::vector<Tensor>> Session::run(int method, std::span<const Input> inputs, const RunOptions& options) {
  NewTensors outputs;
  DGN_TRY(run(method, inputs, outputs, options));
  return std::move(outputs.tensors);
}

}  // namespace dragonet
