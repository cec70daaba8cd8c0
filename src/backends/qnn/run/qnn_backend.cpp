#include "backends/qnn/run/qnn_backend.h"

#include <atomic>

#include "backends/qnn/run/boundary.h"
#include "backends/qnn/run/operator_times.h"
#include "backends/qnn/run/power.h"
#include "backends/qnn/run/routes.h"
#include "backends/qnn/run/shared_memory.h"
#include "base/log.h"

namespace dragonet::qnn {
namespace {

class LoadedQnn final : public LoadedBackend {
 public:
  LoadedQnn(std::string_view name, BackendData data, std::span<const Bytes> constants, Route route)
      : name_(name),
        data_(std::move(data)),
        route_(std::move(route)),
        library_(*route_.library),
        contexts_(data_, constants, route_),
        power_(library_) {}
  LoadedQnn(const LoadedQnn&) = delete;
  LoadedQnn& operator=(const LoadedQnn&) = delete;
  ~LoadedQnn() override {
    if (!library_.expect_same_process().ok()) return;
    const auto lock = library_.lock();
    contexts_.close();
  }

  Status open(const RunOptions& options) {
    boundaries_ = std::vector<Boundary>(data_.graphs.size());
    int64_t start = 0;
    for (const GraphData& graph : data_.graphs) {
      Boundary& boundary = boundaries_[infos_.size()];
      DGN_TRY(boundary.open(graph));
      PartitionInfo& info = infos_.emplace_back(boundary.info());
      if (!is_real_npu()) continue;
      info.context = graph.context;
      // Each graph gets its own part of the workspace, because an address can be registered for only one element type
      // at a time.
      info.workspace_bytes += start;
      start = round_up(info.workspace_bytes, kAlignment);
    }
    const auto lock = library_.lock();
    library_.show_log(options.log_level);
    while (true) {
      Status status = surviving_restart([&] { return contexts_.open(options); });
      if (status.ok() || !take_next_route(route_, data_)) return status;
    }
  }

  std::span<const PartitionInfo> partitions() const override { return infos_; }

  std::string environment() const override { return route_.environment(); }

  std::optional<Buffer> allocate_shared(int64_t bytes) const override {
    if (!is_real_npu() || bytes == 0) return std::nullopt;
    std::optional<Buffer> buffer = allocate_shared_memory(library_, bytes);
    if (!buffer) warn_of_copies("there is no room in shared memory, or no libcdsprpc.so");
    return buffer;
  }

  Status run(int partition, Views inputs, Views outputs, std::byte* workspace,
             const RunOptions& options) const override {
    const auto now = [&] { return options.profile != nullptr ? options.profile->now() : 0; };
    const double start = now();
    const Boundary& boundary = boundaries_[partition];
    workspace += infos_[partition].workspace_bytes - boundary.info().workspace_bytes;
    DGN_TRY(boundary.check_inputs(inputs, options.input_at_fault));
    std::vector<Profile::Event> parts;
    DGN_TRY(execute(partition, boundary.enter(inputs, outputs, workspace), options, parts));
    const double executed = now();
    DGN_TRY(boundary.leave(outputs, workspace));
    if (options.profile != nullptr) record(partition, parts, start, executed, now(), options.profile->events);
    return {};
  }

 private:
  bool is_real_npu() const { return library_.processor() == Processor::kNpu && route_.emulated == nullptr; }

  // The default is a burst, as in ExecuTorch and in Qualcomm's own client for language models. The emulator has no
  // clocks.
  Performance in_effect(Performance performance) const {
    if (performance != Performance::kDefault) return performance;
    return is_real_npu() ? Performance::kBurst : Performance::kNoVote;
  }

  void warn_of_copies(const char* reason) const {
    if (!has_warned_.exchange(true))
      print_line(cat("Each run on the NPU will copy its tensors, a language model's whole cache included: ", reason));
  }

  // Runs `work`, and retries it once if the NPU has restarted. No state is lost, since it lies outside the contexts.
  Status surviving_restart(const auto& work) const {
    for (bool is_retry = false;; is_retry = true) {
      Status status = work();
      if (status.ok() || status.error().code() != ErrorCode::kRestarted) return status;
      log_line("The NPU has restarted");
      power_.withdraw();
      contexts_.close();
      if (is_retry) return fail(ErrorCode::kBackend, status.error().message());
    }
  }

  Status execute(int partition, std::span<abi::Tensor> tensors, const RunOptions& options,
                 std::vector<Profile::Event>& parts) const {
    DGN_TRY(library_.expect_same_process());
    const auto lock = library_.lock();
    library_.show_log(options.log_level);
    if (!library_.is_emulating(route_.emulated)) contexts_.close();
    const auto work = [&]() -> Status {
      if (!contexts_.is_open()) DGN_TRY(contexts_.open(options));
      DGN_TRY(contexts_.configure(options));
      DGN_LET(Contexts::Graph* const graph, contexts_.graph(partition));
      if (library_.processor() == Processor::kNpu) DGN_TRY(power_.request(in_effect(options.performance)));
      const abi::Code code = call(partition, *graph, tensors, options, parts);
      if (code == 0) collect_outputs(tensors, graph->transit);
      power_.rest();
      // A QNN backend need not support profiling, and that is no reason to abandon the variant.
      constexpr abi::Code kNotSupported = 1000;
      const bool blames_profile = options.profiling == Profiling::kDetailed && (code & 0xffffU) == kNotSupported;
      return check(code, "run the program", blames_profile ? ErrorCode::kUnsupported : ErrorCode::kBackend);
    };
    Status status = surviving_restart(work);
    // The cached code may be at fault, and the next variant may need the memory.
    if (!status.ok() && status.error().code() == ErrorCode::kBackend) contexts_.discard();
    return status;
  }

  abi::Code call(int partition, Contexts::Graph& graph, std::span<const abi::Tensor> given, const RunOptions& options,
                 std::vector<Profile::Event>& parts) const {
    // The descriptions are copied, because registration overwrites a tensor's address, which a retry needs.
    tensors_.assign(given.begin(), given.end());
    for (size_t i = 0; i < tensors_.size(); ++i) tensors_[i].id = graph.port_ids[i];
    if (is_real_npu() && !use_shared_memory(library_, graph.context, tensors_, graph.transit))
      warn_of_copies("the NPU cannot map them");
    const size_t inputs = data_.graphs[partition].inputs.size();
    const auto call_with = [&](abi::Handle profile) {
      // The library accepts an empty list of tensors only as a null pointer.
      return library_.call().execute(graph.handle, inputs > 0 ? tensors_.data() : nullptr, inputs,
                                     tensors_.data() + inputs, tensors_.size() - inputs, profile, nullptr);
    };
    if (options.profile == nullptr || options.profiling != Profiling::kDetailed) return call_with(nullptr);
    const EventLog log(library_, abi::ProfileLevel::kOperators);
    Profile::Event whole{.backend = name_, .start = options.profile->now()};
    const abi::Code code = call_with(log.handle());
    whole.seconds = options.profile->now() - whole.start;
    if (code == 0) parts = operator_times(log, data_.graphs[partition].sources, whole);
    return code;
  }

  // Records the operators' times between the CPU's two conversions. If the library timed no operator, records the
  // partition as one event.
  void record(int partition, const std::vector<Profile::Event>& parts, double start, double executed, double end,
              std::vector<Profile::Event>& events) const {
    const auto add = [&](std::string op, double from, double to) {
      events.push_back({.op = std::move(op), .backend = name_, .start = from, .seconds = to - from});
    };
    if (parts.empty()) return add(cat(name_ == kHtpBackend.name ? "NPU" : "GPU", " partition ", partition), start, end);
    add("conversion", start, parts.front().start);
    events.insert(events.end(), parts.begin(), parts.end());
    add("conversion", executed, end);
  }

  std::string name_;
  BackendData data_;
  Route route_;
  Library& library_;
  std::vector<Boundary> boundaries_;
  std::vector<PartitionInfo> infos_;
  mutable std::atomic<bool> has_warned_ = false;
  // Guarded by the library's lock.
  mutable Contexts contexts_;
  mutable PowerVoter power_;
  mutable std::vector<abi::Tensor> tensors_;
};

template <const Backend& Self, auto FindRoute>
Result<std::unique_ptr<LoadedBackend>> load(const Tree& tree, std::span<const Bytes> constants,
                                            const BackendSettings& settings, const MemoryBudget& /*memory*/) {
  DGN_LET(BackendData data, read_backend_data(tree, constants));
  DGN_LET(Route route, FindRoute(data, settings));
  if (!data.lists.empty()) route.digest = digest_of(tree);
  auto backend = std::make_unique<LoadedQnn>(Self.name, std::move(data), constants, std::move(route));
  DGN_TRY(backend->open(settings.options));
  return backend;
}

}  // namespace

constinit const Backend kHtpBackend = {"htp", kEmulated, load<kHtpBackend, npu_route>, npu_fit};
constinit const Backend kGpuBackend = {"gpu", kEmulated, load<kGpuBackend, gpu_route>, fit_by_name};

}  // namespace dragonet::qnn
