#include "compiler/runner.h"

#include "base/record.h"
#include "runtime/session.h"

namespace dragonet {
namespace {

// The constants are the inputs, then the file.
struct RunRequest {
  int32_t method = 0;
  std::vector<TensorType> inputs;
  BackendSettings settings;

  void fields(auto& field) {
    field("method", method);
    field("inputs", inputs);
    field("settings", settings);
  }
};

std::vector<Bytes> bytes_of(const Tensors& tensors) {
  std::vector<Bytes> bytes;
  for (const Tensor& tensor : tensors) bytes.push_back(tensor.bytes);
  return bytes;
}

Tensors tensors_of(std::span<const TensorType> types, std::span<const Bytes> bytes) {
  Tensors tensors;
  for (size_t i = 0; i < types.size(); ++i) tensors.push_back({types[i], bytes[i]});
  return tensors;
}

}  // namespace

Result<Tensors> run_on(Session& session, int method, const Tensors& inputs) {
  std::vector<Input> views;
  for (const Tensor& input : inputs) views.push_back({input.view()});
  return session.run(method, views);
}

Result<std::unique_ptr<Session>> Runner::load_here(const Bytes& file) const {
  DGN_LET(ProgramFile contents, read_program(file, false));
  DGN_LET(auto program, Program::load(std::make_shared<ProgramFile>(std::move(contents)), backends, {"", settings}));
  return Session::create(std::move(program));
}

Result<Tensors> Runner::run_here(const Bytes& file, int method, const Tensors& inputs) const {
  DGN_LET(const auto session, load_here(file));
  return method == kLoadOnly ? Tensors() : run_on(*session, method, inputs);
}

Result<Tensors> Runner::run_in_helper(const Bytes& file, int method, const Tensors& inputs,
                                      double expected_seconds) const {
  Container request{to_tree(RunRequest{method, schema::types_of(inputs), settings}), bytes_of(inputs)};
  request.constants.push_back(file);
  // Only a hang should meet the timeout, even on a slow and busy machine.
  DGN_LET(const Container reply, helper.call(kRunCommand, request, 300 + 50 * expected_seconds));
  DGN_LET(const auto types, parse<std::vector<TensorType>>(reply.description));
  return tensors_of(types, reply.constants);
}

Result<Container> serve_run(const Container& request, std::span<const Backend> backends) {
  DGN_LET(const auto run, parse<RunRequest>(request.description));
  const Runner runner{backends, run.settings};
  DGN_LET(const Tensors outputs,
          runner.run_here(request.constants.back(), run.method, tensors_of(run.inputs, request.constants)));
  return Container{to_tree(schema::types_of(outputs)), bytes_of(outputs)};
}

}  // namespace dragonet
