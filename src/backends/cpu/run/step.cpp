#include "backends/cpu/run/step.h"

#include "ops/creation.h"
#include "ops/custom.h"
#include "ops/dynamic.h"
#include "ops/quantized.h"

namespace dragonet::cpu {
namespace {

bool overlap(const TensorView& a, const TensorView& b) {
  const auto start = [](const TensorView& view) { return reinterpret_cast<uintptr_t>(view.data); };
  return std::max(start(a), start(b)) < std::min(start(a) + a.type.bytes(), start(b) + b.type.bytes());
}

// Outputs must not overlap other tensors, because a kernel checks an index only once, and a sort relies on its keys
// staying unchanged.
Status expect_no_overlap(const KernelCall& call) {
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    for (const Views others : {call.inputs, call.outputs.first(i)}) {
      for (const TensorView& other : others)
        DGN_REQUIRE(!overlap(call.outputs[i], other), "an output overlaps another input or output of the same step");
    }
  }
  return {};
}

// An empty operand takes no memory, but a kernel may still loop over its other axes. So it must fit in the budget with
// each 0 in its shape replaced by 1.
Status expect_room_for_empties(TypeList inputs, TypeList outputs, const MemoryBudget& memory) {
  if (std::ranges::all_of(outputs, [](const TensorType& type) { return type.elements() == 0; })) return {};
  for (TensorType type : inputs) {
    if (type.elements() > 0) continue;
    std::ranges::replace(type.shape, 0, 1);
    DGN_TRY(memory.expect_room(type.bytes()));
  }
  return {};
}

const Isa& isa_for(const BackendSettings& settings) {
  static const Isa kWithoutFp16 = [] {
    Isa isa = *supported_isas().front();
    isa.half_loops = nullptr;
    return isa;
  }();
  return settings.is_fallback ? kWithoutFp16 : *supported_isas().front();
}

// Returns the type that the slot of a step's packed weight must have.
TensorType stored_type(const StepData& data, WeightLayout layout) {
  if (data.transposed) {
    layout.depth = layout.depth / data.weight_shape.back() * layout.columns;
    layout.columns = data.weight_shape.back();
  }
  return data.packing == Packing::kHalfPanels ? layout.half_type() : layout.packed_type();
}

bool may_be_merged(const Op& op, const StepData& data, const WeightLayout& layout) {
  return op.as<ops::Conv>() != nullptr && data.packing != Packing::kNone && layout.packing == Packing::kPanels &&
         data.merged_groups > 1 && layout.columns <= kPanelWidth && layout.columns % data.merged_groups == 0 &&
         data.weight_shape.back() % data.merged_groups == 0;
}

Status expect_columns(const StepData& data, TypeList inputs, TypeList results, std::span<const Slot> slots) {
  DGN_REQUIRE(inputs.size() <= ops::kResidual && results.size() == 1 && data.outputs.size() == 1, data.op,
              " cannot write part of a tensor, because it has a residual or several results");
  const TensorType& own = results[0];
  const TensorType& whole = slots[data.outputs[0]].type;
  const int last = own.rank() - 1;
  DGN_REQUIRE(last >= 0 && own.elements() > 0 && own.dtype == whole.dtype && own.rank() == whole.rank() &&
                  own.shape.slice(0, last) == whole.shape.slice(0, last) &&
                  data.first_column <= whole.shape[last] - own.shape[last],
              data.op, " writes columns that its slot does not have");
  return {};
}

// Returns a step's panels when the file has only the panels of the transposed weight.
Result<Buffer> own_panels(const StepData& data, const WeightLayout& layout, const Tensor& stored,
                          const MemoryBudget& memory, WeightCache& cache) {
  const int64_t bytes = layout.packed_type().elements() * size_of(stored.type.dtype);
  return cache.get(WeightCache::kTransposed, bytes, [&]() -> Result<Buffer> {
    DGN_LET(Buffer panels, memory.allocate(bytes));
    transpose_panels(data.weight_shape, stored.view(), panels.data());
    return panels;
  });
}

}  // namespace

Result<PreparedStep> PreparedStep::make(const Op& op, const StepData& data, Types inputs, std::span<const Slot> slots,
                                        const Environment& environment, WeightCache& cache) {
  const Slot* packed = nullptr;
  if (data.packing != Packing::kNone) {
    DGN_REQUIRE(inputs.size() > ops::kWeight, data.op, " is marked as packed, but has no weight");
    packed = &slots[data.inputs[ops::kWeight]];
    inputs[ops::kWeight].shape = data.weight_shape;
    if (data.packing == Packing::kHalfPanels) inputs[ops::kWeight].dtype = DType::kFloat32;
    DGN_TRY(inputs[ops::kWeight].validate());
  }
  PreparedStep step(op, data);
  DGN_LET(step.outputs_, op.infer(inputs));
  DGN_TRY(expect_room_for_empties(inputs, step.outputs_, environment.memory));
  step.work_ = op.work(inputs, step.outputs_);
  const WeightLayout layout = WeightLayout::of(op, inputs);
  const bool in_half = data.packing == Packing::kHalfPanels;
  DGN_REQUIRE(!data.transposed || (packed != nullptr && layout.packing == Packing::kPanels && layout.groups == 1),
              data.op, " is marked as transposed, but has no packed, ungrouped weight");
  DGN_REQUIRE(data.merged_groups == 1 || may_be_merged(op, data, layout), data.op, " cannot have ", data.merged_groups,
              " merged groups");
  DGN_REQUIRE(packed == nullptr ||
                  (packed->home == Home::kConstant && layout.packing == (in_half ? Packing::kPanels : data.packing) &&
                   stored_type(data, layout) == packed->type),
              data.op, " has a packed weight that is not a constant in the expected layout");
  for (const SlotId id : data.inputs)
    step.constant_bytes_ += slots[id].home == Home::kConstant ? slots[id].type.bytes() : 0;
  if (data.first_column >= 0) DGN_TRY(expect_columns(data, inputs, step.outputs_, slots));
  DGN_TRY(step.prepare_kernel(inputs, slots, environment, cache));
  step.scratch_bytes_ = round_up(step.kernel_.scratch_bytes, kAlignment);
  if (data.first_column >= 0 && !step.kernel_.honours_stride) {
    step.staging_ = Scratch<std::byte>::reserve(step.scratch_bytes_, step.outputs_[0].bytes());
    step.kernel_.rows = {};
  }
  return step;
}

Status PreparedStep::prepare_kernel(const Types& inputs, std::span<const Slot> slots, const Environment& environment,
                                    WeightCache& cache) {
  const StepData& data = *data_;
  if (const auto* custom = op_.as<ops::Custom>()) {
    DGN_LET(custom_, CustomKernel::find(custom->kernel, environment.settings.kernel_libraries));
    kernel_.scratch_bytes = CustomKernel::scratch_bytes(inputs.size() + outputs_.size());
    return {};
  }
  if (const auto* random = op_.as<ops::Random>(); random != nullptr && environment.settings.fixed_draws) {
    kernel_.run = [own = *random](const KernelCall& call) { own.draw_fixed(call.outputs[0]); };
    return {};
  }
  const Slot* packed = data.packing != Packing::kNone ? &slots[data.inputs[ops::kWeight]] : nullptr;
  const bool in_half = data.packing == Packing::kHalfPanels;
  const bool has_integer_weight =
      op_.as<ops::IntegerConv>() != nullptr && slots[data.inputs[ops::kWeight]].home == Home::kConstant;
  const std::byte* weight = packed != nullptr || has_integer_weight
                                ? environment.constants[slots[data.inputs[ops::kWeight]].at].data()
                                : nullptr;
  if (packed != nullptr && data.transposed) {
    // The cache keeps the panels alive.
    DGN_LET(const Buffer panels,
            own_panels(data, WeightLayout::of(op_, inputs), {packed->type, environment.constants[packed->at]},
                       environment.memory, cache));
    weight = panels.data();
  }
  DGN_LET(kernel_, choose_kernel({op_, inputs, outputs_, in_half ? nullptr : weight, isa_for(environment.settings),
                                  Threads(environment.settings.threads), cache, environment.memory,
                                  in_half ? weight : nullptr, data.merged_groups,
                                  data.first_column >= 0 ? slots[data.outputs[0]].type.shape.back() : 0, data.half}));
  DGN_REQUIRE(kernel_ || packed == nullptr || outputs_[0].elements() == 0, "no kernel reads the packed weight of ",
              data.op);
  return {};
}

Profile::Event PreparedStep::describe() const {
  const std::string_view kernel = custom_ ? "custom" : (kernel_ ? kernel_.name : "reference");
  return {std::string(ops::display_name(op_)), std::string(kernel), data_->module, "cpu", work_};
}

Status PreparedStep::run(const KernelCall& call, Profile* profile) const {
  const auto with_bytes = [&] {
    Profile::Event event = describe();
    for (const TensorView& view : call.inputs) event.bytes += static_cast<double>(view.type.bytes());
    // A lookup reads no more of its table than it writes.
    if (op_.is(Family::kGather) || op_.as<ops::PanelRows>() != nullptr)
      event.bytes -= static_cast<double>(std::max<int64_t>(call.inputs[0].type.bytes() - outputs_[0].bytes(), 0));
    for (const TensorType& type : outputs_) event.bytes += static_cast<double>(type.bytes());
    return event;
  };
  return Profile::timed(profile, [&] { return run(call); }, with_bytes);
}

Status PreparedStep::run(const KernelCall& call) const {
  DGN_TRY(expect_no_overlap(call));
  if (data_->first_column < 0) return compute(call);
  const TensorView place = result_in(call.outputs[0]);
  if (kernel_.honours_stride) return compute({call.inputs, {&place, 1}, call.scratch});
  const TensorView own{place.type, staging_.in(call)};
  DGN_TRY(compute({call.inputs, {&own, 1}, call.scratch}));
  const int64_t rows = own.type.elements() / own.shape().back();
  const int64_t row_bytes = own.type.bytes() / rows;
  const int64_t stride = call.outputs[0].type.bytes() / rows;
  for (int64_t row = 0; row < rows; ++row)
    std::copy_n(own.data + row * row_bytes, row_bytes, place.data + row * stride);
  return {};
}

TensorView PreparedStep::result_in(const TensorView& slot) const {
  return {outputs_[0], slot.data + std::max<int64_t>(data_->first_column, 0) * size_of(slot.type.dtype)};
}

Status PreparedStep::compute(const KernelCall& call) const {
  if (custom_) return custom_->run(call.inputs, call.outputs, call.scratch);
  if (!kernel_) return op_.evaluate(call.inputs, call.outputs);
  if (kernel_.check != nullptr) DGN_TRY(kernel_.check(op_, call.inputs));
  kernel_.run(call);
  return kernel_.check_range != nullptr ? kernel_.check_range(call) : Status();
}

}  // namespace dragonet::cpu
