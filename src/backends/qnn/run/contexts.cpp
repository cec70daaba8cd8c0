#include "backends/qnn/run/contexts.h"

#include <unistd.h>

#include "backends/qnn/run/gpu_hint.h"
#include "base/log.h"
#include "format/checksum.h"
#include "runtime/cache_folder.h"

namespace dragonet::qnn {

std::string Route::environment() const {
  const bool is_npu = library->processor() == Processor::kNpu;
  return cat(npu.name.empty() ? "a Snapdragon" : npu.name.c_str(),
             is_npu ? cat("'s NPU (v", npu.architecture, ", ", npu.vtcm_megabytes, " MB)") : "'s GPU", ", QNN ",
             library->version(), prepares ? ", prepared on " : ", ", driver);
}

SettingList Contexts::settings_for(Priority priority, Performance performance) const {
  // QNN's numbers for low, normal, normal_high and high.
  constexpr std::array<uint32_t, 4> kPriorities = {0, 100, 150, 200};
  SettingList settings;
  if (priority != Priority::kDefault)
    settings.add({.kind = abi::Setting::kContextPriority, .number = kPriorities[static_cast<size_t>(priority) - 1]});
  if (library_.processor() == Processor::kGpu && gpu_hint(performance) != nullptr)
    settings.add({.custom = gpu_hint(performance)});
  return settings;
}

Status Contexts::configure(const RunOptions& options) {
  // Going back to a default takes a call too.
  const auto change = []<class T>(T from, T to, T usual) {
    return from == to ? T::kDefault : (to == T::kDefault ? usual : to);
  };
  SettingList settings = settings_for(change(priority_, options.priority, Priority::kNormal),
                                      change(performance_, options.performance, Performance::kHighPerformance));
  // A QNN backend need not support this call, so a refusal is blamed on the option and not on the variant.
  for (size_t i = 0; i < handles_.size() && settings.get() != nullptr; ++i) {
    DGN_TRY(check(library_.call().configure_context(handles_[i], settings.get()), "change the priority or performance",
                  ErrorCode::kUnsupported));
  }
  priority_ = options.priority;
  performance_ = options.performance;
  return {};
}

// The emulator cannot load a context whose graphs share weights, so it builds one from the operator lists.
bool Contexts::needs_stand_in(size_t index) const {
  return kEmulated && route_.emulated != nullptr && data_.contexts[index].shares_weights;
}

Result<Contexts::Graph*> Contexts::graph(size_t index) {
  if (kEmulated && graphs_[index].handle == nullptr) {
    const Status status = prepare(index);
    // The context now holds part of a graph.
    if (!status.ok()) close();
    DGN_TRY(status);
  }
  return &graphs_[index];
}

Status Contexts::open(const RunOptions& options) {
  DGN_LET(device_, library_.device(route_.emulated, route_.npu.architecture));
  priority_ = options.priority;
  performance_ = options.performance;
  graphs_.resize(data_.graphs.size());
  for (size_t index = 0; index < data_.contexts.size(); ++index) {
    const Status status =
        needs_stand_in(index) ? build(index) : (route_.prepares ? open_prepared(index) : open_stored(index));
    if (status.ok()) continue;
    close();
    return status;
  }
  return {};
}

void Contexts::close() {
  // The first context owns the group's spill buffer, so it is freed last.
  for (; !handles_.empty(); handles_.pop_back()) {
    if (library_.processor() == Processor::kNpu) leave_shared_memory(handles_.back());
    library_.call().free_context(handles_.back(), nullptr);
  }
}

void Contexts::discard() {
  close();
  for (size_t index = 0; index < data_.contexts.size() && route_.prepares; ++index)
    unlink(cache_path(route_.cache_dir, cache_key(index), ".context").c_str());
}

std::vector<size_t> Contexts::graphs_in(size_t context) const {
  std::vector<size_t> indices;
  for (size_t i = 0; i < data_.graphs.size(); ++i) {
    if (std::cmp_equal(data_.graphs[i].context, context)) indices.push_back(i);
  }
  return indices;
}

std::vector<uint32_t> Contexts::stored_port_ids(size_t context) const {
  std::vector<uint32_t> ids;
  for (const size_t graph : graphs_in(context)) {
    for (const auto* ports : {&data_.graphs[graph].inputs, &data_.graphs[graph].outputs}) {
      for (const Port& port : *ports) ids.push_back(port.id);
    }
  }
  return ids;
}

Status Contexts::open_stored(size_t index) {
  PreparedContext stored{constants_[data_.contexts[index].binary], stored_port_ids(index)};
  // The contexts take turns, so one spill buffer serves them all. The emulator refuses the setting.
  const abi::HtpContextSetting group{.kind = abi::HtpContextSetting::kJoinGroup,
                                     .first_in_group = handles_.empty() ? nullptr : handles_[0],
                                     .spill_bytes = static_cast<uint64_t>(
                                         std::ranges::max(data_.contexts, {}, &ContextData::spill_bytes).spill_bytes)};
  SettingList settings = settings_for(priority_, performance_);
  if (group.spill_bytes > 0 && route_.emulated == nullptr) settings.add({.custom = &group});
  // An APK aligns an asset to 4 bytes, and Qualcomm asks for no alignment, so the code is read in place. Qualcomm's
  // samples happen to pass malloc's alignment, so a library that refuses is given an aligned copy, which it needs only
  // during the call.
  constexpr int64_t kUsualAlignment = 16;
  Status status = load(index, stored, settings);
  if (status.ok() || reinterpret_cast<uintptr_t>(stored.binary.data()) % kUsualAlignment == 0 ||
      status.error().code() == ErrorCode::kRestarted)
    return status;
  DGN_LET(stored.binary, stored.binary.aligned_to(kUsualAlignment));
  return load(index, stored, settings);
}

// Adds to handles_ only if it succeeds.
Status Contexts::load(size_t index, const PreparedContext& context, SettingList settings) {
  const abi::Functions& call = library_.call();
  // This setting makes the library pick a process domain with room for the inputs and outputs too. Qualcomm's own
  // client asks for it unless the NPU has several cores.
  abi::HtpContextSetting room{abi::HtpContextSetting::kLeaveRoomForPorts};
  room.enabled = true;
  if (library_.processor() == Processor::kNpu && route_.emulated == nullptr && route_.npu.cores <= 1)
    settings.add({.custom = &room});
  abi::Handle handle = nullptr;
  DGN_TRY(check(call.load_context(library_.backend(), device_, settings.get(), context.binary.data(),
                                  context.binary.size(), &handle, nullptr),
                "load the compiled code"));
  const bool finalizes =
      library_.processor() == Processor::kGpu && call.has_capability(abi::kFinalizesLoadedGraphs) == 0;
  const uint32_t* ids = context.port_ids.data();
  for (const size_t own : graphs_in(index)) {
    const size_t ports = data_.graphs[own].inputs.size() + data_.graphs[own].outputs.size();
    Graph& graph = graphs_[own] = {handle, nullptr, {ids, ids + ports}};
    ids += ports;
    const std::string& given = data_.graphs[own].name;
    abi::Code code = call.find_graph(handle, (given.empty() ? graph_name(own) : given).c_str(), &graph.handle);
    if (code == 0 && finalizes) code = call.finalize(graph.handle, nullptr, nullptr);
    if (code != 0) call.free_context(handle, nullptr);
    DGN_TRY(check(code, "find a graph"));
  }
  handles_.push_back(handle);
  return {};
}

Status Contexts::build(size_t index) {
  const bool shares =
      route_.may_share && data_.contexts[index].shares_weights && library_.processor() == Processor::kNpu;
  DGN_LET(const abi::Handle context, create_context(library_, device_, shares, settings_for(priority_, performance_)));
  handles_.push_back(context);
  for (const size_t graph : graphs_in(index)) {
    graphs_[graph] = {context};
    DGN_TRY(GraphBuilder(library_, data_.lists[graph], constants_).validate());
    // Most of a language model's graphs never run in one process, and each takes long to prepare.
    if (!needs_stand_in(index)) DGN_TRY(prepare(graph));
  }
  return {};
}

Status Contexts::prepare(size_t graph) {
  GraphBuilder builder(library_, data_.lists[graph], constants_);
  Graph& made = graphs_[graph];
  DGN_LET(made.handle,
          builder.build(made.context, graph_name(graph), {route_.npu.vtcm_megabytes, data_.gpu_precision}));
  made.port_ids = builder.port_ids();
  if (kEmulated) log_line(cat("Prepared the graph ", graph_name(graph)));
  return {};
}

std::string Contexts::cache_key(size_t index) const {
  std::string key = cat(route_.digest, " ", index, " ", route_.environment());
  for (const size_t graph : graphs_in(index))
    for_each_constant(data_.lists[graph], [&](ConstantId id) { key += cat(" ", checksum(constants_[id].span())); });
  return key;
}

Status Contexts::open_prepared(size_t index) {
  if (route_.cache_dir.empty()) return build(index);
  const std::string key = cache_key(index);
  const std::string path = cache_path(route_.cache_dir, key, ".context");
  Attempt attempt;
  DGN_TRY(attempt.begin(route_.cache_dir, key, "preparing it"));
  // The cache entry itself may have crashed the last attempt.
  if (attempt.follows_a_death()) unlink(path.c_str());
  if (const std::optional<PreparedContext> cached = find_cached(path, stored_port_ids(index).size())) {
    Status status = load(index, *cached, settings_for(priority_, performance_));
    if (status.ok() || status.error().code() == ErrorCode::kRestarted) return status;
  }
  DGN_TRY(build(index));
  PreparedContext made;
  for (const size_t graph : graphs_in(index)) {
    for (const uint32_t id : graphs_[graph].port_ids) made.port_ids.push_back(id);
  }
  const Status stored = [&]() -> Status {
    DGN_LET(made.binary, save_context(library_, handles_.back()));
    return store_cached(path, made);
  }();
  // The program still runs, and is prepared again next time.
  if (!stored.ok()) log_line(cat("Nothing is cached in ", route_.cache_dir, ": ", stored.error().message()));
  return {};
}

}  // namespace dragonet::qnn
