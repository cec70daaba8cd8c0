#include "format/program_file.h"

#include "base/record.h"
#include "base/rows.h"
#include "format/migrate.h"

namespace dragonet {
namespace {

using schema::types_of;

Status validate_port(const schema::Port& port) {
  DGN_TRY(port.type.validate());
  DGN_TRY(expect_at_most(port.type.rank(), std::ssize(port.extents), "varying axes in a tensor"));
  for (const schema::Extent& extent : port.extents) {
    DGN_REQUIRE(extent.axis >= 0 && extent.axis < port.type.rank() && extent.scale > 0 &&
                    extent.offset >= -kMaxElements && extent.offset <= kMaxElements,
                "an axis of '", port.name, "' is out of range");
  }
  return {};
}

Status validate_step(const schema::Step& step, const schema::Plan& plan, const schema::Variant& variant) {
  DGN_TRY(slot_types(plan.slots, step.inputs, false));
  DGN_TRY(slot_types(plan.slots, step.outputs, true));
  if (step.kind == schema::StepKind::kPartition) {
    DGN_REQUIRE(step.backend >= 0 && step.backend < std::ssize(variant.backends), "there is no backend ", step.backend);
    return {};
  }
  const size_t least_inputs = step.kind == schema::StepKind::kIf ? 1 : step.outputs.size();
  DGN_REQUIRE(step.methods.size() == 2 && step.inputs.size() >= least_inputs,
              "a branch or loop lacks a method or an input");
  return {};
}

Status validate_write(const schema::StateWrite& write, const schema::Plan& plan, std::span<const TensorType> states) {
  const std::array ids = {write.value, write.position < 0 ? write.value : write.position};
  DGN_LET(const auto types, slot_types(plan.slots, ids, false));
  DGN_REQUIRE(write.state >= 0 && write.state < std::ssize(states) &&
                  (write.position >= 0 || (types[0] == states[write.state] && !write.rows.ring)) &&
                  !plan.slots[ids[0]].dynamic && !plan.slots[ids[1]].dynamic,
              "a state write does not match its state");
  if (write.position < 0) return {};
  // The position must not lie in a cache, where a write could change it between its check and its use.
  const Slot& position = plan.slots[write.position];
  DGN_REQUIRE(position.home != Home::kState || states[position.at].rank() != 4,
              "a write position is stored in a cache");
  return write.rows.expect_types(states[write.state], types[0], types[1]);
}

// A probe may not contain a branch or a loop, and may compare only fixed-size slots that its steps write.
Status validate_probe(const schema::Plan& plan, size_t input_count) {
  const schema::Probe& probe = plan.probe;
  bool fits = probe.steps >= 0 && probe.steps <= std::ssize(plan.steps) &&
              (probe.steps == 0 || probe.inputs.size() == input_count);
  for (int32_t i = 0; fits && i < probe.steps; ++i) fits = plan.steps[i].kind == schema::StepKind::kPartition;
  for (const schema::Expectation& expected : probe.expected) {
    fits = fits && expected.step >= 0 && expected.step < probe.steps &&
           std::ranges::count(plan.steps[expected.step].outputs, expected.slot) > 0 &&
           !plan.slots[expected.slot].dynamic && expected.sums.size() == schema::kProbeSums;
  }
  DGN_REQUIRE(fits, "a probe does not fit its plan");
  return expect_at_most(schema::kMostExpectations, std::ssize(probe.expected), "results in a probe");
}

Status validate_plan(const schema::Plan& plan, const schema::Variant& variant, const ProgramFile& file) {
  DGN_REQUIRE(plan.method >= 0 && plan.method < std::ssize(file.program.methods), "there is no method ", plan.method);
  const schema::Method& method = file.program.methods[plan.method];
  DGN_TRY(expect_at_most(kMaxSteps, std::ssize(plan.steps), "steps"));
  const auto inputs = plan.only_for.empty() ? types_of(method.inputs) : plan.only_for;
  const auto states = types_of(file.program.states);
  DGN_LET(const auto outputs, slot_types(plan.slots, plan.outputs, false));
  DGN_REQUIRE(inputs.size() == method.inputs.size() && outputs.size() == method.outputs.size(),
              "a plan's inputs or outputs do not match its method's");
  DGN_REQUIRE(plan.position_input < 0 || (plan.position_input < std::ssize(plan.only_for) &&
                                          inputs[plan.position_input] == TensorType{DType::kInt64}),
              "a plan's position input is not an int64 scalar");
  for (const auto* types : {&inputs, &outputs}) {
    for (const TensorType& type : *types) DGN_TRY(type.validate());
  }
  DGN_TRY(validate_slots(plan.slots, {inputs, outputs, states, file.constants, plan.arena_bytes}));
  for (const Slot& slot : plan.slots) {
    const bool input_varies =
        slot.home == Home::kInput && plan.only_for.empty() && !method.inputs[slot.at].extents.empty();
    const bool output_varies =
        slot.home == Home::kOutput && (method.internal || plan.slots[plan.outputs[slot.at]].dynamic);
    DGN_REQUIRE((slot.dynamic || !input_varies) && !output_varies,
                "a fixed-size tensor is stored in a dynamic input or output");
  }
  for (const schema::Step& step : plan.steps) DGN_TRY(validate_step(step, plan, variant));
  for (const schema::StateWrite& write : plan.state_writes) DGN_TRY(validate_write(write, plan, states));
  return validate_probe(plan, inputs.size());
}

Status validate(const ProgramFile& file) {
  const schema::Program& program = file.program;
  DGN_REQUIRE(!program.methods.empty() && !program.variants.empty(), "it has no method or no variant");
  DGN_TRY(expect_at_most(kMaxVariants, std::ssize(program.variants), "variants"));
  DGN_TRY(expect_at_most(kMaxPorts, std::ssize(program.states), "states"));
  for (const schema::Method& method : program.methods) {
    DGN_TRY(expect_at_most(kMaxPorts, std::max(std::ssize(method.inputs), std::ssize(method.outputs)),
                           "inputs or outputs"));
    for (const schema::Port& port : method.inputs) DGN_TRY(validate_port(port));
    for (const schema::Port& port : method.outputs) DGN_TRY(validate_port(port));
  }
  for (const schema::State& state : program.states) {
    DGN_TRY(state.type.validate());
    DGN_LET(const Bytes initial, constant_at(file.constants, state.initial));
    DGN_REQUIRE(initial.size() == state.type.bytes(), "the state ", state.name, " has the wrong size");
  }
  for (const schema::Variant& variant : program.variants) {
    DGN_TRY(expect_at_most(kMaxPlans, std::ssize(variant.plans), "plans"));
    for (const schema::Plan& plan : variant.plans) DGN_TRY(validate_plan(plan, variant, file));
  }
  return {};
}

}  // namespace

Error bad_description(const Error& cause) {
  if (cause.code() == ErrorCode::kUnsupported) {
    return fail(cause.code(), "a newer Dragonet wrote it (", cause.message(), "); upgrade Dragonet");
  }
  if (cause.code() != ErrorCode::kInvalidArgument) return cause;
  return fail(ErrorCode::kInvalidFile, "it is malformed (", cause.message(), "); compile it again");
}

Result<ProgramFile> read_program(const Bytes& bytes, bool verify_constants) {
  DGN_LET(Container container, read_container(bytes, false));
  ProgramFile file{.constants = std::move(container.constants), .bytes = bytes};
  Status status = from_tree(container.description, file.program);
  migrate(container.version, file.program);
  // Of several variants, only those that are loaded need their constants in memory.
  const bool needs_all = file.program.variants.size() == 1;
  if (verify_constants) DGN_TRY(verify_constants_of(bytes, needs_all));
  if (needs_all) DGN_TRY(bytes.fetch());
  if (status.ok()) status = validate(file);
  if (!status.ok()) return bad_description(status.error());
  return file;
}

Result<Bytes> write_program(const schema::Program& program, std::vector<Bytes> constants) {
  return write_container({to_tree(program), std::move(constants)});
}

}  // namespace dragonet
