#include "backends/qnn/compile/qnn_compiler.h"

#include "backends/qnn/api/library.h"
#include "backends/qnn/compile/draft.h"
#include "backends/qnn/compile/fp16_forms.h"
#include "backends/qnn/compile/helper_commands.h"
#include "backends/qnn/compile/integer_forms.h"
#include "backends/qnn/compile/screen.h"
#include "backends/qnn/compile/shards.h"
#include "backends/qnn/compile/tuner.h"
#include "backends/qnn/compile/workarounds.h"
#include "backends/qnn/run/qnn_backend.h"
#include "backends/qnn/run/schema.h"
#include "compiler/graph/layers.h"

namespace dragonet::qnn {
namespace {

// The part that the NPU's and the GPU's compilers share. `emulated` is the SoC that checks run on.
class QnnCompiler : public BackendCompiler {
 public:
  QnnCompiler(const Soc& soc, const Soc& emulated, bool is_gpu, const Dialect& given, Runner runner,
              const CompilerOptions& options)
      : soc(soc),
        runner(std::move(runner)),
        options(options),
        dialect{given.tactics, given.stores_fp32, this->runner.settings.op_packages},
        screen_(emulated, is_gpu, dialect, this->runner) {}

  Result<std::vector<std::string>> refusals(const Graph& graph) override { return screen_.refusals(graph); }

  bool never_takes(const Op& op) const override { return is_routed(op); }

  Fp16Form fp16_form(const Graph& graph, const Node& node) const override { return qnn::fp16_form(graph, node); }

  double seconds_to_run(const Graph& graph, const Node& node) const override {
    // The emulator's speed in fp16, on one core of a recent x86 server.
    constexpr double kMultiplyAddsPerSecond = 1e9;
    constexpr double kElementsPerSecond = 2e7;
    return graph.work(node) / kMultiplyAddsPerSecond +
           static_cast<double>(graph.type(node.outputs[0]).elements()) / kElementsPerSecond;
  }

  // The figures are the NPU's, and serve for the GPU too.
  CostModel cost_model() const override {
    // In one cycle the matrix unit does about 16,000 multiply-adds, the vector units process about 256 elements, and
    // memory delivers 50 bytes. A round trip from the CPU takes about 0.1 ms.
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
      // The emulator cannot load shared weights, so the stand-in rebuilds the context in the process that runs it.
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
  // Compiles each context in a separate helper process. Returns the cost of each graph.
  Result<std::vector<Cost>> compile_contexts(Draft& draft, Sharing sharing, ConstantPool& pool) const {
    // A smaller saving is not worth a file that the emulator cannot load.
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
                                                          compile_timeout_seconds(request.graphs)));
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
      // A lone context needs no group, since the library allocates its spill buffer.
      draft.data.contexts.push_back(
          {pool.add(message.constants[0]), request.shares_weights, shards.size() > 1 ? reply.spill_buffer_bytes : 0});
    }
    return costs;
  }

  // Counting a phone's cycles takes a second compile, for another SoC. Whole graphs are counted if tuning has compiled
  // them already, or if they are small. Otherwise cycles are counted only on request, and block by block.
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
          runner.helper.call(kProbeCommand, {to_tree(Request{runner.settings})}, kQueryTimeoutSeconds));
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
                             compile_timeout_seconds(request.graphs)));
  return files;
}

}  // namespace dragonet::qnn
