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

// Qualcomm keeps source compatibility only, and has moved fields between releases, so a version must be known to work.
constexpr long kOldestMinor = 47;
constexpr long kNewestMinor = 51;

#if defined(__ANDROID__)
constexpr const char* kWayOut = "give the app com.qualcomm.qti:qnn-runtime:2.51.0, or name its libraries' folder";
#else
constexpr const char* kWayOut =
    "run `pip install onnxruntime-qnn==2.7.0`, or name an SDK with qnn_path or QNN_SDK_ROOT";
#endif

// Loading the library prints a line before any logger can be set.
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

// The library's callback has no argument of the caller's, so these hold for the process.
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

long minor_of(const std::string& version) {
  return version.starts_with("2.") ? std::strtol(version.c_str() + 2, nullptr, 10) : 0;
}

}  // namespace

Status check(abi::Code code, std::string_view action, ErrorCode blame) {
  if (code == 0) return {};
  if (blame == ErrorCode::kBackend && (code & 0xffffU) == abi::kRestarted) blame = ErrorCode::kRestarted;
  return fail(blame, "Qualcomm's library could not ", action, ": ", explain(code));
}

std::string Npu::mismatch(const Soc& soc) const {
  if (architecture == soc.architecture && vtcm_megabytes >= soc.vtcm_megabytes) return "";
  return cat("it needs a v", soc.architecture, " NPU with ", soc.vtcm_megabytes, " MB of VTCM, but this ",
             name.empty() ? "one is" : cat(name, " has a"), " v", architecture, " with ", vtcm_megabytes, " MB");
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
  // A package is for the NPU unless it says otherwise.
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

bool Library::is_older_than(const std::string& version) const { return minor_of(version_) < minor_of(version); }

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
  for (const abi::Provider* provider : std::span(providers, count)) {
    if (functions_ == nullptr && provider->core.major == 2 && (kind.backend == 0 || provider->backend == kind.backend))
      functions_ = &provider->functions;
  }
  if (functions_ == nullptr)
    return fail(ErrorCode::kUnavailable, name, " is not the ", kind.name, " library of QNN 2; ", kWayOut);
  if (Dl_info found{}; !kEmulated && processor_ == Processor::kNpu && dladdr(symbol, &found) != 0)
    DGN_TRY(expose_skel_beside(found.dli_fname));
  const char* build_id = "";
  DGN_TRY(check(call().build_id(&build_id), "tell its version", ErrorCode::kUnavailable));
  version_ = version_of(build_id);
  if (minor_of(version_) >= kOldestMinor && minor_of(version_) <= kNewestMinor) return {};
  return fail(ErrorCode::kUnavailable, name, " is QNN ", version_, ", but Dragonet supports QNN 2.", kOldestMinor,
              " to 2.", kNewestMinor, "; ", kWayOut);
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
  return Npu{soc_name, chip.architecture, static_cast<uint32_t>(chip.vtcm_megabytes), cores};
}

Result<abi::Handle> Library::device(const Soc* emulated) {
  // Only the NPU's library has devices. Its emulator follows the one that was made last, whichever it is given.
  if (processor_ != Processor::kNpu || (device_ != nullptr && emulated == last_emulated_)) return device_;
  abi::HtpSocSetting choice;
  SettingList settings;
  if (emulated != nullptr) {
    choice.soc_before = choice.soc = emulated->id;
    settings.add({.custom = &choice});
  }
  abi::Handle created = nullptr;
  // On a phone this is the first call that needs those two, and its codes do not name them.
  constexpr std::string_view kReal =
      "start the NPU, for which its Stub and Skel must lie beside libQnnHtp.so, and an app must declare libcdsprpc.so";
  DGN_TRY(check(call().create_device(log_, settings.get(), &created),
                emulated != nullptr ? cat("set up ", emulated->name) : std::string(kReal), ErrorCode::kUnavailable));
  last_emulated_ = emulated;
  return device_ = created;
}

}  // namespace dragonet::qnn
