#include "backends/qnn/compile/qnn_compiler.h"

#include "backends/qnn/api/library.h"
#include "backends/qnn/compile/half_forms.h"
#include "backends/qnn/compile/helper_commands.h"
#include "backends/qnn/compile/integer_forms.h"
#include "backends/qnn/compile/screen.h"
#include "backends/qnn/compile/shards.h"
#include "backends/qnn/compile/tuner.h"
#include "backends/qnn/compile/workarounds.h"
#include "backends/qnn/run/qnn_backend.h"
#include "backends/qnn/run/schema.h"
#include "compiler/graph/layers.h"
#include "compiler/graph/value_ranges.h"
#include "ops/cache.h"

namespace dragonet::qnn {
namespace {

GraphData describe_graph(const Graph& graph, GraphSpec& spec) {
  const auto port = [&](const TensorType& type, TensorIndex index) {
    const TensorSpec& tensor = spec.tensors[index];
    const bool is_cache_codes = type.dtype == DType::kUInt8 && tensor.encoding;
    return Port{.type = type,
                .element = tensor.element,
                .shape = tensor.shape,
                .index = index,
                .encoding = is_float(type.dtype) ? tensor.encoding : Encoding(),
                .given_element = is_cache_codes ? static_cast<uint32_t>(to_abi(tensor.element)) : 0,
                .tiled = tensor.tiled};
  };
  const std::vector<bool> masks = tolerates_saturation(graph);
  // A cache is too large to scan for each token, and holds only what guarded graphs wrote.
  std::vector<bool> is_cache(graph.values.size());
  for (const Node& node : graph.nodes) {
    const size_t first = ops::first_cache_of(node.op).value_or(node.inputs.size());
    for (const ValueId id : std::span(node.inputs).subspan(first)) is_cache[id] = true;
  }
  const size_t first_failure = spec.outputs.size() - spec.failures.size();
  GraphData data{.failures = spec.failures,
                 .watch_outputs = static_cast<int32_t>(first_failure - graph.outputs.size()),
                 .watches = std::exchange(spec.watches, {}),
                 .sources = std::exchange(spec.sources, {}),
                 .limits = spec.limits};
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const ValueId id = graph.inputs[i];
    Port& input = data.inputs.emplace_back(port(graph.type(id), spec.inputs[i]));
    const bool is_narrowed_float = is_float(input.type.dtype) && input.element != Element::kFloat32;
    input.saturate = is_narrowed_float && masks[id];
    input.holds_fills = input.saturate && graph.values[id].holds_fills;
    input.guarded = !is_cache[id] && (is_narrowed_float || (input.type.dtype == DType::kInt64 && !masks[id]));
  }
  for (size_t i = 0; i < spec.outputs.size(); ++i) {
    const TensorType own{DType::kFloat32, i < first_failure ? spec.tensors[spec.outputs[i]].shape : Shape()};
    data.outputs.push_back(port(i < graph.outputs.size() ? graph.type(graph.outputs[i]) : own, spec.outputs[i]));
  }
  return data;
}

// Partitions as operator lists, and what a file is to say of them.
struct Draft {
  BackendData data;
  std::vector<GraphSpec> lists;
  ConstantPool weights;
  int64_t spill_bytes = 0;  // The most that a context needs.

  Status add(const Graph& partition, const Dialect& dialect) {
    DGN_LET(lists.emplace_back(), lower(partition, weights, dialect));
    data.graphs.push_back(describe_graph(partition, lists.back()));
    constexpr int64_t kMostBytesInMemory = int64_t{256} << 20;
    if (weights.bytes() > kMostBytesInMemory) weights.spill();
    return {};
  }

  BackendData with_lists(ConstantPool& pool) const {
    BackendData whole = data;
    for (const GraphSpec& list : lists) whole.lists.push_back(with_constants_in(pool, list, weights));
    return whole;
  }

  int64_t operator_count() const {
    int64_t count = 0;
    for (const GraphSpec& list : lists) count += std::ssize(list.operators);
    return count;
  }
};

// What the NPU and the GPU have in common. `emulated` is the SoC that checks run on.
class QnnCompiler : public BackendCompiler {
 public:
  QnnCompiler(const Soc& soc, const Soc& emulated, bool is_gpu, const Dialect& given, Runner runner,
              const CompilerOptions& options)
      : soc(soc),
        runner(std::move(runner)),
        options(options),
        dialect{given.tactics, given.single, this->runner.settings.op_packages},
        screen_(emulated, is_gpu, dialect, this->runner) {}

  Result<std::vector<std::string>> refusals(const Graph& graph) override { return screen_.refusals(graph); }

  bool never_takes(const Op& op) const override { return is_routed(op); }

  HalfForm half_form(const Graph& graph, const Node& node) const override { return qnn::half_form(graph, node); }

  double seconds_to_run(const Graph& graph, const Node& node) const override {
    // The emulator's speed in fp16, on one core of a recent x86 server.
    constexpr double kMultiplyAddsPerSecond = 1e9;
    constexpr double kElementsPerSecond = 2e7;
    return graph.work(node) / kMultiplyAddsPerSecond +
           static_cast<double>(graph.type(node.outputs[0]).elements()) / kElementsPerSecond;
  }

  // The figures are the NPU's, and serve for the GPU too.
  CostModel cost_model() const override {
    // The matrix unit does about 16,000 multiply-adds in a cycle, in which the vector units get through some 256
    // elements, and memory gives 50 bytes. A trip takes about 0.1 ms.
    return {.rates = {1, 2, 4, 200}, .element = 64, .weight_byte = 320, .trip = 1e9, .least_work = 1 << 17};
  }

  WeightLimits weight_limits() const override { return {options.shard_bytes}; }

  const Soc& soc;
  const Runner runner;
  const CompilerOptions options;
  const Dialect dialect;

 private:
  Screen screen_;
};

class GpuCompiler final : public QnnCompiler {
 public:
  GpuCompiler(const Soc& soc, GpuPrecision precision, const Runner& runner, const CompilerOptions& options)
      : QnnCompiler(soc, *find_soc(gpu_stand_in(precision)), true,
                    {plain_tactics(), precision == GpuPrecision::kFloat32}, runner, options),
        precision_(precision) {}

  std::string_view name() const override { return kGpuBackend.name; }

  Result<schema::BackendData> compile(std::span<const Graph> partitions, ConstantPool& pool) override {
    Draft draft{{.soc = std::string(soc.name), .contexts = {{}}, .gpu_precision = precision_}};
    for (const Graph& partition : partitions) DGN_TRY(draft.add(partition, dialect));
    const Tree::Map summary = {
        {"stored_bytes", draft.weights.bytes()}, {"qnn_operators", draft.operator_count()}, {"online_prepare", true}};
    return schema::BackendData{std::string(name()), to_tree(draft.with_lists(pool)), summary};
  }

 private:
  GpuPrecision precision_;
};

class HtpCompiler final : public QnnCompiler {
 public:
  HtpCompiler(const Soc& soc, const Runner& runner, const CompilerOptions& options, bool is_hurried)
      : QnnCompiler(soc, soc, false, {}, runner, options), tuner_(soc, this->runner), is_hurried_(is_hurried) {}

  std::string_view name() const override { return kHtpBackend.name; }

  Result<schema::BackendData> compile(std::span<const Graph> partitions, ConstantPool& pool) override {
    Draft draft{{std::string(soc.name)}};
    for (const Graph& partition : partitions) DGN_TRY(draft.add(partition, dialect));
    DGN_TRY(compile_contexts(draft, Sharing::kNever, pool));
    return schema::BackendData{std::string(name()), to_tree(draft.data)};
  }

  Result<schema::BackendData> compile_for_file(std::span<const Graph> partitions, int methods, ConstantPool& pool,
                                               StandIn& stand_in) override {
    Draft draft{{std::string(soc.name)}};
    for (const Graph& partition : partitions) {
      Dialect own = dialect;
      if (options.tune) {
        DGN_LET(own.tactics, tuner_.best_tactics(partition, dialect));
      }
      DGN_TRY(draft.add(partition, own));
    }
    const bool alone = !weight_limits().are_shared || (methods == 1 && options.share_weights == Sharing::kWhereItPays);
    DGN_LET(std::vector<Cost> costs, compile_contexts(draft, alone ? Sharing::kNever : options.share_weights, pool));
    DGN_TRY(count_cycles(partitions, draft, costs));
    const bool shares = std::ranges::any_of(draft.data.contexts, &ContextData::shares_weights);
    const bool keeps_lists = options.online_prepare || (shares && draft.weights.bytes() < options.emulated_bytes);
    if (shares && kEmulated && !keeps_lists) {
      // The same context again, in the process that runs it.
      stand_in = [draft, backend = std::string(name())](ConstantPool& here) {
        return schema::BackendData{backend, to_tree(draft.with_lists(here))};
      };
    }
    int64_t code_bytes = 0;
    for (const ContextData& context : draft.data.contexts) code_bytes += pool.constants()[context.binary].size();
    const Tree::Map summary = {{"stored_bytes", code_bytes + (keeps_lists ? draft.weights.bytes() : 0)},
                               {"weight_bytes", code_bytes},
                               {"qnn_version", draft.data.qnn_version},
                               {"architecture", cat("v", soc.architecture)},
                               {"qnn_operators", draft.operator_count()},
                               {"contexts", std::ssize(draft.data.contexts)},
                               {"spill_buffer_bytes", draft.spill_bytes},
                               {"shares_weights", shares},
                               {"online_prepare", options.online_prepare},
                               {"costs", to_tree(costs)},
                               {"cycles_soc", std::string(tuner_.counted_soc())}};
    return schema::BackendData{std::string(name()), to_tree(keeps_lists ? draft.with_lists(pool) : draft.data),
                               summary};
  }

  WeightLimits weight_limits() const override {
    // Qualcomm's compiler keeps two to four times each graph's weights until it has saved their context.
    constexpr int64_t kCompiledBytes = int64_t{3} << 29;
    // A process domain has 4 GB of addresses, some of which the library and the NPU's system take.
    constexpr int64_t kMappedBytes = int64_t{7} << 29;
    // Qualcomm documents sharing from v73 on.
    const bool pays = options.share_weights == Sharing::kWhereItPays && soc.architecture >= 73;
    return {options.shard_bytes, kCompiledBytes, kMappedBytes, pays || options.share_weights == Sharing::kAlways};
  }

  // Running a stand-in compiles its graphs again, at about 5 MB a second and in four times its weights' memory.
  int64_t most_stand_in_bytes() const override { return int64_t{512} << 20; }

  std::optional<IntegerForm> integer_form(const Graph& graph, const Node& node,
                                          const Precision& precision) const override {
    return graph.is_dynamic(node) ? std::nullopt : qnn::integer_form(graph, node, precision, soc);
  }

 private:
  // Each in a process of its own. Returns the cost of each graph.
  Result<std::vector<Cost>> compile_contexts(Draft& draft, Sharing sharing, ConstantPool& pool) const {
    // Less is not worth a file that the emulator cannot load.
    constexpr int64_t kLeastSaving = 256 << 10;
    WeightLimits limits = weight_limits();
    limits.are_shared = sharing != Sharing::kNever;
    const std::vector<Shard> shards = group_into_shards(draft.lists, draft.weights.constants(), limits);
    std::vector<Cost> costs(draft.lists.size());
    for (const Shard& shard : shards) {
      Request request{.settings = runner.settings,
                      .soc = draft.data.soc,
                      .vtcm_megabytes = soc.vtcm_megabytes,
                      .shares_weights =
                          sharing == Sharing::kAlways ? shard.graphs.size() > 1 : shard.repeated_bytes >= kLeastSaving,
                      .is_shard = shards.size() > 1,
                      .validates = works_around("mismatched_shapes")};
      ConstantPool weights;
      for (const size_t graph : shard.graphs) {
        request.graphs.push_back(with_constants_in(weights, draft.lists[graph], draft.weights));
        request.names.push_back(graph_name(graph));
      }
      DGN_LET(const Container message, runner.helper.call(kCompileCommand, {to_tree(request), weights.constants()},
                                                          seconds_to_compile(request.graphs)));
      DGN_LET(const CompileReply reply, parse<CompileReply>(message.description));
      for (size_t i = 0; i < shard.graphs.size(); ++i) {
        GraphData& graph = draft.data.graphs[shard.graphs[i]];
        graph.context = static_cast<int32_t>(draft.data.contexts.size());
        auto id = reply.port_ids[i].begin();
        for (auto* ports : {&graph.inputs, &graph.outputs}) {
          for (Port& port : *ports) port.id = *id++;
        }
        costs[shard.graphs[i]] = reply.costs[i];
      }
      draft.data.qnn_version = reply.qnn_version;
      draft.spill_bytes = std::max(draft.spill_bytes, reply.spill_buffer_bytes);
      // A context that is alone needs no group, and the library gives it its spill buffer.
      draft.data.contexts.push_back(
          {pool.add(message.constants[0]), request.shares_weights, shards.size() > 1 ? reply.spill_buffer_bytes : 0});
    }
    return costs;
  }

  // A phone's count takes a second compile, which is made where tuning has made it already, or where it is quick.
  // If it is asked for otherwise, it is made by blocks.
  Status count_cycles(std::span<const Graph> partitions, const Draft& draft, std::vector<Cost>& costs) {
    constexpr double kQuickWork = 2.5e9;
    double work = 0;
    for (const GraphData& graph : draft.data.graphs) {
      for (const Source& source : graph.sources) work += source.multiply_adds + source.bytes;
    }
    const bool counts_whole = options.tune || (!is_hurried_ && work <= kQuickWork);
    if (!kEmulated || (!counts_whole && !options.counts_cycles)) return {};
    for (size_t i = 0; i < costs.size(); ++i) {
      if (costs[i].cycles > 0) continue;
      const Result<int64_t> cycles =
          counts_whole ? tuner_.cycles(draft.lists[i], draft.weights) : tuner_.cycles_by_block(partitions[i], dialect);
      if (!cycles.ok() && cycles.error().code() == ErrorCode::kCancelled) return cycles.error();
      costs[i].cycles = cycles.ok() ? *cycles : 0;
    }
    return {};
  }

  Tuner tuner_;
  bool is_hurried_;
};

}  // namespace

std::shared_ptr<BackendCompiler> make_htp_compiler(const Soc& soc, const Runner& runner, const CompilerOptions& options,
                                                   bool is_hurried) {
  return std::make_shared<HtpCompiler>(soc, runner, options, is_hurried);
}

std::shared_ptr<BackendCompiler> make_gpu_compiler(const Soc& soc, GpuPrecision precision, const Runner& runner,
                                                   const CompilerOptions& options) {
  return std::make_shared<GpuCompiler>(soc, precision, runner, options);
}

Result<Tree> probe_library(const Runner& runner) {
  DGN_LET(const Container reply,
          runner.helper.call(kProbeCommand, {to_tree(Request{runner.settings})}, kQuestionSeconds));
  return reply.description;
}

Result<std::vector<std::string>> write_dlcs(const schema::Variant& variant, std::span<const Bytes> constants,
                                            const std::string& folder, const Runner& runner) {
  Request request{.settings = runner.settings, .folder = folder};
  for (const schema::BackendData& backend : variant.backends) {
    if (backend.name != kHtpBackend.name && backend.name != kGpuBackend.name) continue;
    DGN_LET(const BackendData data, read_backend_data(backend.data, constants));
    request.graphs = data.lists;
  }
  DGN_REQUIRE(!request.graphs.empty(), variant.target,
              " has no operator lists; compile for a GPU, or for an NPU with online_prepare=True");
  std::vector<std::string> files;
  for (size_t i = 0; i < request.graphs.size(); ++i)
    files.push_back(request.names.emplace_back(graph_name(i)) + ".dlc");
  DGN_TRY(runner.helper.call(kDlcCommand, {to_tree(request), {constants.begin(), constants.end()}},
                             seconds_to_compile(request.graphs)));
  return files;
}

}  // namespace dragonet::qnn
