#include "backends/qnn/api/library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <vector>

#include "backends/qnn/api/errors.h"
#include "base/file.h"
#include "base/log.h"

namespace dragonet::qnn {
namespace {

// Earlier releases have different struct layouts. A later release is accepted if its major interface versions are the
// same, because an app's other dependencies may raise QNN's version at any time. The self-test then shows whether the
// results are still right.
constexpr const char* kOldestVersion = "2.47";

#if defined(__ANDROID__)
constexpr const char* kWayOut = "give the app com.qualcomm.qti:qnn-runtime:2.51.0, or name its libraries' folder";
#else
constexpr const char* kWayOut =
    "run `pip install onnxruntime-qnn==2.7.0`, or name an SDK with qnn_path or QNN_SDK_ROOT";
#endif

// Silences standard output, to which the library prints a line as it loads, before a logger can be set.
class MutedOutput {
 public:
  MutedOutput() {
    const Descriptor nowhere(::open("/dev/null", O_WRONLY | O_CLOEXEC));
    if (verbose() || !nowhere.valid() || nowhere.get() == STDOUT_FILENO) return;
    std::fflush(stdout);
    saved_ = Descriptor(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
    if (saved_.valid()) dup2(nowhere.get(), STDOUT_FILENO);
  }
  MutedOutput(const MutedOutput&) = delete;
  MutedOutput& operator=(const MutedOutput&) = delete;
  ~MutedOutput() {
    if (!saved_.valid()) return;
    std::fflush(stdout);
    dup2(saved_.get(), STDOUT_FILENO);
  }

 private:
  Descriptor saved_;
};

// The library's log callback takes no user pointer, so these settings are global.
std::atomic<LogLevel> shown_level = LogLevel::kDefault;
std::atomic<void (*)(std::string_view)> log_listener = nullptr;

LogLevel in_effect(LogLevel level) {
  return level != LogLevel::kDefault ? level : (verbose() ? LogLevel::kInfo : LogLevel::kOff);
}

// The library has no level for silence.
abi::LogLevel to_abi(LogLevel level) {
  return static_cast<abi::LogLevel>(std::max(static_cast<int>(level) - static_cast<int>(LogLevel::kOff), 1));
}

void on_log(const char* format, abi::LogLevel level, uint64_t /*time*/, va_list arguments) {
  const LogLevel least = in_effect(shown_level);
  const bool shown = least != LogLevel::kOff && level <= to_abi(least);
  const auto listener = log_listener.load();
  if (!shown && listener == nullptr) return;
  char text[1024];
  std::vsnprintf(text, sizeof text, format, arguments);
  const std::string_view line(text);
  if (listener != nullptr) listener(line);
  if (shown) print_line(cat("QNN: ", line.substr(0, line.find_last_not_of('\n') + 1)));
}

struct LibraryKind {
  std::string_view file, name;
  uint32_t backend;  // 0 if Qualcomm does not publish it.
};

const LibraryKind& kind_of(Processor processor) {
  static constexpr LibraryKind kKinds[] = {
      {kHtpFile, "HTP", abi::kHtpBackend}, {"libQnnGpu.so", "GPU", abi::kGpuBackend}, {"libQnnIr.so", "IR", 0}};
  return kKinds[static_cast<size_t>(processor)];
}

// Returns a number that orders versions by their major and minor parts.
double release_of(const char* version) {
  char* rest = nullptr;
  const auto major = static_cast<double>(std::strtol(version, &rest, 10));
  return *rest == '.' ? major * 1000 + static_cast<double>(std::strtol(rest + 1, nullptr, 10)) : 0;
}

std::string described_npu(const Npu& npu, const char* fp16) {
  const auto is_alike = [&](const Soc& soc) { return soc.architecture == npu.architecture; };
  return cat("v", npu.architecture, "-", npu.vtcm_megabytes, "mb", fp16,
             std::ranges::any_of(known_socs(), is_alike) ? "" : cat("-id", npu.id));
}

}  // namespace

Status check(abi::Code code, std::string_view action, ErrorCode blame) {
  if (code == 0) return {};
  if ((code & 0xffffU) == abi::kRestarted) blame = ErrorCode::kRestarted;
  return fail(blame, "Qualcomm's library could not ", action, ": ", explain(code));
}

std::string Npu::mismatch(const Soc& soc) const {
  // Qualcomm's compiler may use fp16 inside a graph of integers, so all code for a SoC that has it counts as needing
  // it.
  if (architecture == soc.architecture && vtcm_megabytes >= soc.vtcm_megabytes)
    return soc.has_fp16 && !has_fp16 ? cat("it needs an NPU with fp16, which this ", name, " lacks") : "";
  return cat("it needs a v", soc.architecture, " NPU with ", soc.vtcm_megabytes, " MB of VTCM, but this ",
             name.empty() ? "one is" : cat(name, " has a"), " v", architecture, " with ", vtcm_megabytes, " MB");
}

std::string Npu::target() const { return find_soc(name) != nullptr ? name : described_npu(*this, ""); }

std::string Npu::describe_targets() const {
  return find_soc(name) != nullptr ? name : cat(target(), " (or ", described_npu(*this, "-fp16"), ", if it has fp16)");
}

Result<Library*> Library::open(Processor processor, const BackendSettings& settings) {
  DGN_LET(const Location location, locate(kind_of(processor).file, settings));
  static std::mutex mutex;
  static auto& libraries = *new std::vector<std::unique_ptr<Library>>;
  const std::scoped_lock opening(mutex);
  auto found = std::ranges::find_if(libraries, [&](const auto& library) {
    return library->location_.path == location.path && library->processor_ == processor;
  });
  if (found == libraries.end()) {
    auto library = std::make_unique<Library>();
    library->processor_ = processor;
    library->location_ = location;
    shown_level = library->log_level_ = settings.options.log_level;
    const MutedOutput muted;
    DGN_TRY(library->load());
    DGN_TRY(library->start());
    found = libraries.insert(found, std::move(library));
  }
  DGN_TRY((*found)->expect_same_process());
  // An op package is for the NPU unless it names the GPU.
  for (const OpPackage& package : settings.op_packages) {
    if (processor == (package.processor == "GPU" ? Processor::kGpu : Processor::kNpu)) DGN_TRY((*found)->add(package));
  }
  return found->get();
}

Status Library::expect_same_process() const {
  if (process_ == getpid()) return {};
  return fail(ErrorCode::kUnavailable,
              "Qualcomm's library does not work in a process that was forked after it started; "
              "start the process by spawning, or fork before any program is loaded");
}

bool Library::is_older_than(const std::string& version) const {
  return release_of(version_.c_str()) < release_of(version.c_str());
}

std::unique_lock<std::mutex> Library::lock() const {
  static auto& mutexes = *new std::array<std::mutex, 3>;
  return std::unique_lock(mutexes[static_cast<size_t>(processor_)]);
}

std::string version_of(std::string_view build_id) {
  if (build_id.starts_with('v')) build_id.remove_prefix(1);
  size_t end = 0;
  for (int dots = 0; end < build_id.size() && (build_id[end] != '.' || ++dots < 3);) ++end;
  return std::string(build_id.substr(0, end));
}

Status Library::load() {
  const std::string name = cat(location_.path, " (from ", location_.source, ")");
  void* handle = dlopen(location_.path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    return fail(ErrorCode::kUnavailable, "cannot load Qualcomm's QNN library ", name, ": ", dlerror(), "; ", kWayOut);
  }
  void* symbol = dlsym(handle, abi::kProvidersSymbol);
  const auto get_providers = reinterpret_cast<abi::GetProviders>(symbol);
  const abi::Provider* const* providers = nullptr;
  uint32_t count = 0;
  if (get_providers == nullptr || get_providers(&providers, &count) != 0) count = 0;
  const LibraryKind& kind = kind_of(processor_);
  const abi::Provider* other = nullptr;
  for (const abi::Provider* provider : std::span(providers, count)) {
    if (functions_ != nullptr || (kind.backend != 0 && provider->backend != kind.backend)) continue;
    const bool is_known = provider->core.major == abi::kCoreInterface &&
                          (processor_ != Processor::kNpu || provider->own.major == abi::kHtpInterface);
    if (is_known) functions_ = &provider->functions;
    other = provider;
  }
  if (other == nullptr)
    return fail(ErrorCode::kUnavailable, name, " is not the ", kind.name, " library of QNN 2; ", kWayOut);
  if (functions_ == nullptr) {
    return fail(ErrorCode::kUnavailable, name, " has QNN's interface ", other->core.major, " and ", kind.name, "'s ",
                other->own.major, ", which this Dragonet does not know; upgrade Dragonet, or ", kWayOut);
  }
  if (Dl_info found{}; dladdr(symbol, &found) != 0) file_ = found.dli_fname;
  if (!kEmulated && processor_ == Processor::kNpu && !file_.empty()) DGN_TRY(expose_skel_beside(file_));
  const char* build_id = "";
  DGN_TRY(check(call().build_id(&build_id), "tell its version", ErrorCode::kUnavailable));
  version_ = version_of(build_id);
  if (!is_older_than(kOldestVersion)) return {};
  return fail(ErrorCode::kUnavailable, name, " is QNN ", version_, ", but Dragonet supports QNN ", kOldestVersion,
              " and later; ", kWayOut);
}

Status Library::start() {
  DGN_TRY(
      check(call().create_log(on_log, to_abi(in_effect(log_level_)), &log_), "start its log", ErrorCode::kUnavailable));
  return check(call().create_backend(log_, nullptr, &backend_), "start", ErrorCode::kUnavailable);
}

Status Library::add(const OpPackage& package) {
  DGN_REQUIRE(!package.path.empty() && !package.provider.empty(), "an op package needs a path and a provider");
  const auto held = lock();
  const std::string key = cat(package.path, "\n", package.provider, "\n", package.processor);
  if (std::ranges::count(packages_, key) > 0) return {};
  const bool chooses = processor_ == Processor::kNpu && !package.processor.empty();
  DGN_TRY(check(call().register_package(backend_, package.path.c_str(), package.provider.c_str(),
                                        chooses ? package.processor.c_str() : nullptr),
                cat("register the op package ", package.path), ErrorCode::kUnavailable));
  packages_.push_back(key);
  return {};
}

void Library::show_log(LogLevel level) {
  shown_level = level;
  if (std::exchange(log_level_, level) != level) call().set_log_level(log_, to_abi(in_effect(level)));
}

void Library::listen(void (*listener)(std::string_view line)) {
  log_listener = listener;
  call().set_log_level(log_, to_abi(std::max(in_effect(log_level_), LogLevel::kInfo)));
}

Result<Npu> Library::real_npu(const std::string& soc_name) const {
  const abi::Platform* platform = nullptr;
  DGN_TRY(check(call().get_platform(log_, &platform), "describe the NPU", ErrorCode::kUnavailable));
  const bool found = platform->device_count > 0 && platform->devices[0].chip != nullptr;
  const abi::HtpChip chip = found ? *platform->devices[0].chip : abi::HtpChip{};
  const uint32_t cores = found ? platform->devices[0].core_count : 0;
  call().free_platform(log_, platform);
  if (!found) return fail(ErrorCode::kUnavailable, "Qualcomm's library finds no NPU here");
  Npu npu{soc_name, chip.architecture, static_cast<uint32_t>(chip.vtcm_megabytes), cores, true, chip.soc};
  // Android names its SoC only from version 12 on, and some chips have names that the table lacks.
  const Soc* known = find_soc(soc_name);
  if (known == nullptr) known = find_soc_by_id(chip.soc);
  if (known == nullptr) return npu;
  npu.name = known->name;
  npu.has_fp16 = known->has_fp16;
  // Some devices report no VTCM.
  if (npu.vtcm_megabytes == 0) npu.vtcm_megabytes = known->vtcm_megabytes;
  return npu;
}

Result<abi::Handle> Library::device(const Soc* emulated, uint32_t architecture) {
  // Only the NPU's library has devices. Its emulator uses the device that was created last, whichever it is passed.
  if (processor_ != Processor::kNpu || (device_ != nullptr && emulated == last_emulated_)) return device_;
  abi::HtpSocSetting choice;
  SettingList settings;
  if (emulated != nullptr) {
    choice.soc_before = choice.soc = emulated->id;
    settings.add({.custom = &choice});
  }
  abi::Handle created = nullptr;
  const abi::Code code = call().create_device(log_, settings.get(), &created);
  // On a phone this is the first call that needs the Stub and the Skel, and its error codes do not name them.
  if (const std::string missing =
          code != 0 && emulated == nullptr && architecture != 0 ? missing_stub_and_skel(file_, architecture) : "";
      !missing.empty()) {
    return fail(ErrorCode::kUnavailable, "this v", architecture, " NPU needs ", missing, ", which the QNN ", version_,
                " at ", file_, " lacks; take a release of QNN that has both, and exclude neither from the app");
  }
  constexpr std::string_view kReal =
      "start the NPU, for which its Stub and Skel must lie beside libQnnHtp.so, and an app must declare libcdsprpc.so";
  DGN_TRY(
      check(code, emulated != nullptr ? cat("set up ", emulated->name) : std::string(kReal), ErrorCode::kUnavailable));
  last_emulated_ = emulated;
  return device_ = created;
}

}  // namespace dragonet::qnn
