#include "backends/qnn/compile/imported.h"

#include "backends/qnn/api/graph_builder.h"
#include "backends/qnn/compile/helper_commands.h"
#include "backends/qnn/compile/system_library.h"
#include "backends/qnn/run/qnn_backend.h"
#include "backends/qnn/run/schema.h"
#include "compiler/assemble/precompiled.h"

namespace dragonet::qnn {
namespace {

Tree describe_tensors(std::span<const abi::Tensor> tensors) {
  Tree::List all;
  for (const abi::Tensor& tensor : tensors) {
    const bool has_scale = tensor.quantization.kind == abi::Quantization::kTensor;
    const abi::ScaleOffset given = has_scale ? tensor.quantization.tensor : abi::ScaleOffset{};
    all.emplace_back(Tree::Map{{"name", tensor.name},
                               {"id", int64_t{tensor.id}},
                               {"element", static_cast<int64_t>(tensor.element)},
                               {"shape", to_tree(std::vector(tensor.sizes, tensor.sizes + tensor.rank))},
                               {"scale", double{given.scale}},
                               {"zero", -int64_t{given.offset}}});
  }
  return all;
}

Status run_on_zeros(const Library& library, abi::Handle graph, const abi::BinaryGraph& facts) {
  std::vector tensors(facts.inputs, facts.inputs + facts.input_count);
  tensors.insert(tensors.end(), facts.outputs, facts.outputs + facts.output_count);
  std::vector<Buffer> memory;
  for (abi::Tensor& tensor : tensors) {
    // The last two hexadecimal digits of an abi::Element, read as decimal digits, are its width in bits.
    const auto code = static_cast<uint32_t>(tensor.element);
    tensor.bytes = std::max((code >> 4U & 15U) * 10 + (code & 15U), 8U) / 8;
    for (const uint32_t size : std::span(tensor.sizes, tensor.rank)) tensor.bytes *= size;
    DGN_LET(memory.emplace_back(), Buffer::allocate(tensor.bytes));
    tensor.memory_kind = abi::MemoryKind::kPlain;
    tensor.data = memory.back().data();
  }
  return check(library.call().execute(graph, tensors.data(), facts.input_count, tensors.data() + facts.input_count,
                                      facts.output_count, nullptr, nullptr),
               "run the compiled code");
}

// A Precompiled node's description.
struct ImportedGraph {
  GraphData graph;
  ContextData context;
  std::string qnn_version;

  void fields(auto& field) {
    field("graph", graph);
    field("context", context);
    field("qnn_version", qnn_version);
  }
};

class ImportCompiler final : public BackendCompiler {
 public:
  explicit ImportCompiler(const Soc& soc) : soc_(soc) {}

  std::string_view name() const override { return kHtpBackend.name; }
  Result<std::vector<std::string>> refusals(const Graph& graph) override {
    return std::vector<std::string>(graph.nodes.size());
  }

  Result<schema::BackendData> compile(std::span<const Graph> partitions, ConstantPool& pool) override {
    BackendData data{std::string(soc_.name)};
    int64_t stored_bytes = 0;
    for (const Graph& partition : partitions) {
      const auto* node = partition.nodes[0].op.as<Precompiled>();
      DGN_LET(ImportedGraph imported, parse<ImportedGraph>(node->description));
      imported.context.binary = pool.add(node->code);
      const auto known = std::ranges::find(data.contexts, imported.context.binary, &ContextData::binary);
      imported.graph.context = static_cast<int32_t>(known - data.contexts.begin());
      if (known == data.contexts.end()) {
        data.contexts.push_back(imported.context);
        stored_bytes += node->code.size();
      }
      data.graphs.push_back(imported.graph);
      data.qnn_version = std::max(data.qnn_version, imported.qnn_version);
    }
    const int64_t spill_bytes = std::ranges::max(data.contexts, {}, &ContextData::spill_bytes).spill_bytes;
    if (data.contexts.size() == 1) data.contexts[0].spill_bytes = 0;
    const Tree::Map summary = {{"stored_bytes", stored_bytes},
                               {"weight_bytes", stored_bytes},
                               {"qnn_version", data.qnn_version},
                               {"architecture", cat("v", soc_.architecture)},
                               {"contexts", std::ssize(data.contexts)},
                               {"spill_buffer_bytes", spill_bytes},
                               {"shares_weights", std::ranges::any_of(data.contexts, &ContextData::shares_weights)}};
    return schema::BackendData{std::string(name()), to_tree(data), summary};
  }

 private:
  const Soc& soc_;
};

}  // namespace

Result<Container> serve_describe(const Container& request) {
  DGN_LET(const Request job, parse<Request>(request.description));
  DGN_LET(const BinaryFacts facts, read_binary(request.constants[0], job.settings));
  Tree::List graphs;
  for (const abi::BinaryGraph& graph : facts.graphs) {
    graphs.emplace_back(Tree::Map{{"name", graph.name},
                                  {"inputs", describe_tensors({graph.inputs, graph.input_count})},
                                  {"outputs", describe_tensors({graph.outputs, graph.output_count})}});
  }
  return Container{Tree::Map{{"is_for_npu", facts.backend == abi::kHtpBackend},
                             {"soc_id", int64_t{facts.soc_id}},
                             {"architecture", int64_t{facts.architecture}},
                             {"vtcm_megabytes", int64_t{facts.vtcm_megabytes}},
                             {"qnn_version", facts.qnn_version},
                             {"spill_bytes", facts.spill_bytes},
                             {"graphs", graphs}}};
}

Result<Container> serve_compose(const Container& request) {
  DGN_LET(const Job job, start_job(request));
  const Library& library = *job.library;
  DGN_LET(const abi::Handle context, create_context(library, job.device, false));
  DGN_LET(const auto graphs, compose_dlc(request.constants[0], library, context, job.request.settings));
  using Htp = abi::HtpGraphSetting;
  const Htp vtcm{Htp::kVtcmMegabytes, find_soc(job.request.soc)->vtcm_megabytes};
  const Htp optimization{Htp::kOptimization, Htp::kOptimizationLevel, static_cast<float>(GraphSpec().optimization)};
  SettingList settings;
  settings.add({.custom = &vtcm});
  settings.add({.custom = &optimization});
  for (const abi::BinaryGraph& composed : graphs) {
    abi::Handle graph = nullptr;
    DGN_TRY(check(library.call().find_graph(context, composed.name, &graph), "find a graph"));
    DGN_TRY(check(library.call().configure_graph(graph, settings.get()), "configure a graph"));
    DGN_TRY(check(library.call().finalize(graph, nullptr, nullptr), "compile the DLC"));
  }
  DGN_LET(const Bytes binary, save_context(library, context));
  return Container{{}, {binary}};
}

Result<Container> serve_try(const Container& request) {
  DGN_LET(const Job job, start_job(request));
  const abi::Functions& call = job.library->call();
  const Bytes& binary = request.constants[0];
  DGN_LET(const BinaryFacts facts, read_binary(binary, job.request.settings));
  abi::Handle context = nullptr;
  DGN_TRY(check(
      call.load_context(job.library->backend(), job.device, nullptr, binary.data(), binary.size(), &context, nullptr),
      "load the compiled code"));
  for (const abi::BinaryGraph& own : facts.graphs) {
    abi::Handle graph = nullptr;
    DGN_TRY(check(call.find_graph(context, own.name, &graph), "find a graph"));
    if (std::ranges::count(job.request.names, own.name) > 0) DGN_TRY(run_on_zeros(*job.library, graph, own));
  }
  return Container();
}

std::shared_ptr<BackendCompiler> make_import_compiler(const Soc& soc) { return std::make_shared<ImportCompiler>(soc); }

}  // namespace dragonet::qnn
