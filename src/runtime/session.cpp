#include "runtime/session.h"

#include "base/strided.h"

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
  DGN_TRY(session->executor_.prepare(*session->program_));
  return session;
}

void Session::reset() {
  const std::scoped_lock lock(mutex_);
  executor_.reset_states();
}

std::vector<Profile::Event> Session::profile() {
  const std::scoped_lock lock(mutex_);
  return profile_.events;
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
  const std::scoped_lock lock(mutex_);
  RunOptions chosen = options.or_else(program_->options());
  profile_.events.clear();
  if (chosen.profiling >= Profiling::kBasic) chosen.profile = &(profile_ = {});
  inputs_.clear();
  for (const Input& input : inputs) inputs_.push_back(input.view);
  DGN_LET(Executor::Frame* const frame, executor_.select(method, inputs_));
  DGN_TRY(make_dense(inputs));

  const schema::Plan& plan = frame->plan();
  const auto varies = [&](size_t i) { return plan.slots[plan.outputs[i]].dynamic; };
  int64_t output_bytes = 0;
  const auto place = [&](size_t i, const TensorType& type) -> Status {
    DGN_TRY(program_->memory().expect_room(output_bytes += type.bytes()));
    outputs_[i].type = type;
    DGN_LET(outputs_[i].data, outputs.place(i, type));
    return {};
  };
  outputs_.resize(plan.outputs.size());
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!varies(i)) DGN_TRY(place(i, plan.slots[plan.outputs[i]].type));
  }
  DGN_LET(const Views results, executor_.run(*frame, inputs_, outputs_, chosen));
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (varies(i)) DGN_TRY(place(i, results[i].type));
    if (results[i].data != outputs_[i].data) convert(results[i], outputs_[i]);
  }
  return executor_.write_states(*frame, inputs_, outputs_);
}

Result<std::vector<Tensor>> Session::run(int method, std::span<const Input> inputs, const RunOptions& options) {
  NewTensors outputs;
  DGN_TRY(run(method, inputs, outputs, options));
  return std::move(outputs.tensors);
}

}  // namespace dragonet
