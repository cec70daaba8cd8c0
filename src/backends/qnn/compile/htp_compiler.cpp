#include "backends/qnn/compile/htp_compiler.h"

#include "backends/qnn/compile/helper_commands.h"
#include "backends/qnn/compile/integer_forms.h"
#include "backends/qnn/compile/lowering.h"
#include "backends/qnn/compile/type_limits.h"
#include "backends/qnn/run/htp_backend.h"
#include "backends/qnn/run/schema.h"
#include "compiler/subgraph.h"

namespace dragonet::qnn {
namespace {

// Only a hang should meet these.
constexpr double kValidateSeconds = 120;
constexpr double kCompileSeconds = 600;
constexpr double kCompileSecondsPerOperator = 2;

// The emulator's speed in fp16, on one core of a recent x86 server.
constexpr double kMultiplyAddsPerSecond = 1e9;
constexpr double kElementsPerSecond = 2e7;

GraphData describe_ports(const Graph& graph, const GraphSpec& spec, std::span<const uint32_t> ids) {
  const auto port = [&](const TensorType& type, TensorIndex index) {
    const uint32_t id = ids.front();
    ids = ids.subspan(1);
    return Port{type,  spec.tensors[index].element, spec.tensors[index].shape, index, id,
                false, spec.tensors[index].encoding};
  };
  const std::vector<bool> masks = tolerates_saturation(graph);
  GraphData data{.failures = spec.failures};
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    Port& input = data.inputs.emplace_back(port(graph.type(graph.inputs[i]), spec.inputs[i]));
    input.saturate = is_float(input.type.dtype) && masks[graph.inputs[i]];
  }
  for (size_t i = 0; i < spec.outputs.size(); ++i) {
    const TensorType type = i < graph.outputs.size() ? graph.type(graph.outputs[i]) : TensorType{DType::kFloat32, {}};
    data.outputs.push_back(port(type, spec.outputs[i]));
  }
  return data;
}

class HtpCompiler final : public BackendCompiler {
 public:
  HtpCompiler(const Soc& soc, Runner runner) : soc_(soc), runner_(std::move(runner)) {}

  std::string_view name() const override { return kHtpBackend.name; }

  // Each kind of node is lowered alone, and shown to Qualcomm's validator.
  Result<std::vector<std::string>> refusals(const Graph& graph) override {
    const TypeLimits limits(graph);
    const std::vector<int> uses = graph.use_counts();
    std::vector<std::string> reasons;
    std::vector<std::string> kinds;
    std::vector<GraphSpec> specs;
    ConstantPool pool;
    for (int index = 0; index < std::ssize(graph.nodes); ++index) {
      const std::string kind = signature(graph, graph.nodes[index]);
      if (!reasons.emplace_back(limits.refusal(graph.nodes[index])).empty() || !verdicts_.try_emplace(kind).second)
        continue;
      Result<GraphSpec> spec = lower(extract(graph, {&index, 1}, uses).graph, pool);
      if (spec.ok() && !soc_.has_fp16 && std::ranges::count(spec->tensors, Element::kFloat16, &TensorSpec::element) > 0)
        spec = fail(ErrorCode::kBackend, "the NPU computes it only in fp16, which ", soc_.name, " lacks");
      if (spec.ok()) {
        kinds.push_back(kind);
        specs.push_back(std::move(*spec));
      } else if (spec.error().code == ErrorCode::kBackend) {
        verdicts_[kind] = spec.error().message;
      } else {
        return spec.error();
      }
    }
    if (!kinds.empty()) DGN_TRY(validate(kinds, specs, pool));
    for (size_t i = 0; i < reasons.size(); ++i) {
      if (reasons[i].empty()) reasons[i] = verdicts_[signature(graph, graph.nodes[i])];
    }
    return reasons;
  }

  Result<schema::BackendData> compile(std::span<const Graph> partitions, ConstantPool& pool) override {
    ConstantPool weights;
    Request request{runner_.settings, std::string(soc_.name)};
    int64_t operators = 0;
    for (const Graph& partition : partitions) {
      DGN_LET(request.graphs.emplace_back(), lower(partition, weights));
      operators += std::ssize(request.graphs.back().operators);
    }
    const double timeout = kCompileSeconds + kCompileSecondsPerOperator * static_cast<double>(operators);
    const Result<Container> message =
        runner_.helper.call(kCompileCommand, {to_tree(request), weights.constants()}, timeout);
    if (!message.ok()) return message.error();
    DGN_LET(const CompileReply reply, parse<CompileReply>(message->description));

    const Bytes& binary = message->constants[0];
    BackendData data{request.soc, reply.qnn_version, pool.add(binary)};
    for (size_t i = 0; i < partitions.size(); ++i)
      data.graphs.push_back(describe_ports(partitions[i], request.graphs[i], reply.port_ids[i]));
    const Tree::Map summary = {{"stored_bytes", binary.size()},
                               {"qnn_version", reply.qnn_version},
                               {"architecture", cat("v", soc_.architecture)},
                               {"qnn_operators", operators}};
    return schema::BackendData{std::string(name()), to_tree(data), summary};
  }

  std::optional<IntegerForm> integer_form(const Graph& graph, const Node& node,
                                          const Precision& precision) const override {
    return graph.is_dynamic(node) ? std::nullopt : qnn::integer_form(graph, node, precision, soc_);
  }

  double seconds_to_run(const Graph& graph, const Node& node) const override {
    return graph.work(node) / kMultiplyAddsPerSecond +
           static_cast<double>(graph.type(node.outputs[0]).elements()) / kElementsPerSecond;
  }

 private:
  // The validator itself can crash, so a batch that it does not finish is halved.
  Status validate(std::span<const std::string> kinds, std::span<const GraphSpec> specs, const ConstantPool& pool) {
    const Request request{runner_.settings, std::string(soc_.name), {specs.begin(), specs.end()}};
    const Result<Container> reply =
        runner_.helper.call(kValidateCommand, {to_tree(request), pool.constants()}, kValidateSeconds);
    if (reply.ok()) {
      DGN_LET(const auto reasons, parse<std::vector<std::string>>(reply->description));
      for (size_t i = 0; i < kinds.size(); ++i) verdicts_[kinds[i]] = reasons[i];
      return {};
    }
    if (reply.error().code != ErrorCode::kBackend || kinds.empty()) return reply.error();
    if (kinds.size() == 1) {
      verdicts_[kinds[0]] = reply.error().message;
      return {};
    }
    const size_t middle = kinds.size() / 2;
    DGN_TRY(validate(kinds.first(middle), specs.first(middle), pool));
    return validate(kinds.subspan(middle), specs.subspan(middle), pool);
  }

  const Soc& soc_;
  Runner runner_;
  std::map<std::string, std::string> verdicts_;  // By signature: why the NPU refuses such a node, if it does.
};

}  // namespace

std::shared_ptr<BackendCompiler> make_htp_compiler(const Soc& soc, const Runner& runner) {
  return std::make_shared<HtpCompiler>(soc, runner);
}

Result<Tree> probe_library(const Runner& runner) {
  DGN_LET(const Container reply,
          runner.helper.call(kProbeCommand, {to_tree(Request{runner.settings})}, kValidateSeconds));
  return reply.description;
}

}  // namespace dragonet::qnn
