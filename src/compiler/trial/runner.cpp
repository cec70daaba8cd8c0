#include "compiler/trial/runner.h"

#include "base/log.h"
#include "base/record.h"
#include "runtime/session.h"

namespace dragonet {
namespace {

// The types of a call's inputs or outputs. Their bytes are the container's next constants.
struct TypedCall {
  int32_t method = 0;
  std::vector<TensorType> types;
  std::vector<int32_t> states;
  bool continues = false;
  std::vector<int32_t> presets;  // The states to preset. Their values are the last of the tensors.
  int32_t probe = -1;

  void fields(auto& field) {
    field("method", method);
    field("types", types);
    field("states", states);
    field("continues", continues);
    field("presets", presets);
    field("probe", probe);
  }
};

// The last two constants are the primer and the file.
struct RunRequest {
  std::vector<TypedCall> calls;
  BackendSettings settings;

  void fields(auto& field) {
    field("calls", calls);
    field("settings", settings);
  }
};

TypedCall pack(const Runner::Call& call, std::vector<Bytes>& constants) {
  for (const Tensor& tensor : call.inputs) constants.push_back(tensor.bytes);
  TypedCall typed{call.method, schema::types_of(call.inputs), call.states, call.continues, {}, call.probe};
  for (const auto& [state, value] : call.presets) {
    constants.push_back(value.bytes);
    typed.types.push_back(value.type);
    typed.presets.push_back(state);
  }
  return typed;
}

Runner::Call call_from(const TypedCall& typed, Tensors tensors) {
  Runner::Call call{typed.method, {}, typed.states, typed.continues, {}, typed.probe};
  const size_t inputs = tensors.size() - typed.presets.size();
  for (size_t i = 0; i < typed.presets.size(); ++i) call.presets[typed.presets[i]] = tensors[inputs + i];
  tensors.resize(inputs);
  call.inputs = std::move(tensors);
  return call;
}

std::vector<Tensors> unpack(std::span<const TypedCall> calls, std::span<const Bytes> constants) {
  std::vector<Tensors> all;
  size_t next = 0;
  for (const TypedCall& call : calls) {
    Tensors& tensors = all.emplace_back();
    for (const TensorType& type : call.types) tensors.push_back({type, constants[next++]});
  }
  return all;
}

}  // namespace

Result<Tensors> run_on(Session& session, int method, const Tensors& inputs) {
  std::vector<Input> views;
  for (const Tensor& input : inputs) views.push_back({input.view()});
  return session.run(method, views);
}

Result<Tensors> run_on(Session& session, const Runner::Call& call) {
  if (!call.continues) session.reset();
  if (call.probe >= 0) {
    const Status status = session.run_probe(call.probe);
    if (!status.ok()) log_line(cat("A probe fails on this machine: ", status.error().message()));
    DGN_LET(const Tensor passed, Tensor::allocate({DType::kBool}));
    passed.view().set(0, status.ok() ? 1 : 0);
    return Tensors{passed};
  }
  for (const auto& [state, value] : call.presets) convert(value.view(), session.states()[state]);
  DGN_LET(Tensors results, run_on(session, call.method, call.inputs));
  for (const int index : call.states) {
    const TensorView& state = session.states()[index];
    DGN_LET(results.emplace_back(), Tensor::allocate(state.type));
    convert(state, results.back().view());
  }
  return results;
}

Result<std::unique_ptr<Session>> Runner::load_here(const ProgramFile& file) const {
  BackendSettings own = settings;
  own.fixed_draws = true;
  own.self_test = SelfTest::kNever;
  DGN_LET(auto program, Program::load(std::make_shared<ProgramFile>(file), backends, {"", own}));
  return Session::create(std::move(program));
}

Result<Tensors> Runner::run_here(const ProgramFile& file, int method, const Tensors& inputs) const {
  DGN_LET(const auto session, load_here(file));
  return method == kLoadOnly ? Tensors() : run_on(*session, method, inputs);
}

Result<Tensors> Runner::run_in_helper(const ProgramFile& file, int method, const Tensors& inputs,
                                      double expected_seconds) const {
  const Call call{method, inputs};
  DGN_LET(const auto outputs, run_all_in_helper(file, {&call, method == kLoadOnly ? 0U : 1U}, expected_seconds));
  return outputs.empty() ? Tensors() : outputs[0];
}

Result<std::vector<Tensors>> Runner::run_all_in_helper(const ProgramFile& file, std::span<const Call> calls,
                                                       double expected_seconds) const {
  RunRequest run{{}, settings};
  std::vector<Bytes> constants;
  for (const Call& call : calls) run.calls.push_back(pack(call, constants));
  constants.push_back(calls.empty() ? Bytes() : primer);
  DGN_LET(constants.emplace_back(), write_program(file.program, file.constants));
  // Only a hang should meet the timeout, even on a slow and busy machine. Loading may compile, at a megabyte a second.
  const double timeout = 300 + 50 * expected_seconds + static_cast<double>(constants.back().size()) / 1e6;
  DGN_LET(const Container reply, helper.call(kRunCommand, {to_tree(run), constants}, timeout));
  DGN_LET(const auto results, parse<std::vector<TypedCall>>(reply.description));
  return unpack(results, reply.constants);
}

Result<Container> serve_run(const Container& request, std::span<const Backend> backends) {
  DGN_LET(const auto run, parse<RunRequest>(request.description));
  const Runner runner{backends, run.settings};
  if (const Bytes& primer = request.constants[request.constants.size() - 2]; primer.size() > 0) {
    DGN_LET(const ProgramFile own, read_program(primer, false));
    DGN_LET(const Tensor zeros, Tensor::allocate(own.program.methods[0].inputs[0].type));
    DGN_TRY(runner.run_here(own, 0, {zeros}));
  }
  DGN_LET(const ProgramFile file, read_program(request.constants.back(), false));
  DGN_LET(const auto session, runner.load_here(file));
  std::vector<TypedCall> results;
  std::vector<Bytes> constants;
  for (const Tensors& inputs : unpack(run.calls, request.constants)) {
    const TypedCall& call = run.calls[results.size()];
    DGN_LET(const Tensors outputs, run_on(*session, call_from(call, inputs)));
    results.push_back(pack({call.method, outputs}, constants));
  }
  return Container{to_tree(results), constants};
}

}  // namespace dragonet
