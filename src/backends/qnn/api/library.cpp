#include "backends/qnn/api/library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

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

void on_log(const char* format, abi::LogLevel /*level*/, uint64_t /*time*/, va_list arguments) {
  if (!verbose()) return;
  char text[1024];
  std::vsnprintf(text, sizeof text, format, arguments);
  const std::string_view line(text);
  log_line(cat("QNN: ", line.substr(0, line.find_last_not_of('\n') + 1)));
}

// "v2.51.0.260915" gives "2.51.0".
std::string version_of(std::string_view build_id) {
  if (build_id.starts_with('v')) build_id.remove_prefix(1);
  size_t end = 0;
  for (int dots = 0; end < build_id.size() && (build_id[end] != '.' || ++dots < 3);) ++end;
  return std::string(build_id.substr(0, end));
}

bool is_supported(const std::string& version) {
  const long minor = version.starts_with("2.") ? std::strtol(version.c_str() + 2, nullptr, 10) : 0;
  return minor >= kOldestMinor && minor <= kNewestMinor;
}

}  // namespace

Status check(abi::Code code, std::string_view action, ErrorCode blame) {
  if (code == 0) return {};
  return fail(blame, "Qualcomm's library could not ", action, ": ", explain(code));
}

Result<Library*> Library::open(const BackendSettings& settings) {
  DGN_LET(const Location location, locate_htp(settings));
  static std::mutex mutex;
  static auto& libraries = *new std::vector<std::unique_ptr<Library>>;
  const std::scoped_lock lock(mutex);
  for (const auto& library : libraries) {
    if (library->location_.path == location.path) return library.get();
  }
  auto library = std::make_unique<Library>();
  library->location_ = location;
  const MutedOutput muted;
  DGN_TRY(library->load());
  DGN_TRY(library->start());
  return libraries.emplace_back(std::move(library)).get();
}

Status Library::load() {
  const std::string name = cat(location_.path, " (from ", location_.source, ")");
  constexpr const char* kWayOut = "run `pip install onnxruntime-qnn`, or name an SDK with qnn_path or QNN_SDK_ROOT";
  void* handle = dlopen(location_.path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    return fail(ErrorCode::kUnavailable, "cannot load Qualcomm's QNN library ", name, ": ", dlerror(), "; ", kWayOut);
  }
  const auto get_providers = reinterpret_cast<abi::GetProviders>(dlsym(handle, abi::kProvidersSymbol));
  const abi::Provider* const* providers = nullptr;
  uint32_t count = 0;
  if (get_providers == nullptr || get_providers(&providers, &count) != 0 || count == 0 ||
      providers[0]->backend != abi::kHtpBackend || providers[0]->core.major != 2) {
    return fail(ErrorCode::kUnavailable, name, " is not the HTP library of QNN 2; ", kWayOut);
  }
  functions_ = &providers[0]->functions;
  const char* build_id = "";
  DGN_TRY(check(call().build_id(&build_id), "tell its version", ErrorCode::kUnavailable));
  version_ = version_of(build_id);
  if (is_supported(version_)) return {};
  return fail(ErrorCode::kUnavailable, name, " is QNN ", version_, ", but Dragonet supports QNN 2.", kOldestMinor,
              " to 2.", kNewestMinor, "; use such an SDK, or `pip install onnxruntime-qnn==2.7.0` and name none");
}

Status Library::start() {
  const abi::LogLevel level = verbose() ? abi::LogLevel::kInfo : abi::LogLevel::kError;
  DGN_TRY(check(call().create_log(on_log, level, &log_), "start its log", ErrorCode::kUnavailable));
  return check(call().create_backend(log_, nullptr, &backend_), "start", ErrorCode::kUnavailable);
}

// QNN itself lets most mismatches pass.
Status Library::expect_hardware(const Soc& soc) const {
  const abi::Platform* platform = nullptr;
  DGN_TRY(check(call().get_platform(log_, &platform), "describe the NPU", ErrorCode::kUnavailable));
  const bool found = platform->device_count > 0 && platform->devices[0].chip != nullptr;
  const abi::HtpChip chip = found ? *platform->devices[0].chip : abi::HtpChip{};
  call().free_platform(log_, platform);
  if (chip.architecture == soc.architecture && chip.vtcm_megabytes >= soc.vtcm_megabytes) return {};
  return fail(ErrorCode::kUnavailable, "it needs a v", soc.architecture, " NPU with ", soc.vtcm_megabytes,
              " MB of VTCM, but this one is v", chip.architecture, " with ", chip.vtcm_megabytes,
              " MB; add this device's SoC to the targets");
}

Result<abi::Handle> Library::device(const Soc& soc) {
  if (!kEmulated) DGN_TRY(expect_hardware(soc));
  abi::Handle& device = devices_[kEmulated ? soc.id : 0];
  if (device != nullptr) return device;
  const abi::HtpSocSetting choice{.soc_before = soc.id, .soc = soc.id};
  const abi::Setting setting{.custom = &choice};
  const std::array<const abi::Setting*, 2> settings = {&setting, nullptr};
  abi::Handle created = nullptr;
  DGN_TRY(check(call().create_device(log_, kEmulated ? settings.data() : nullptr, &created), cat("set up ", soc.name),
                ErrorCode::kUnavailable));
  return device = created;
}

}  // namespace dragonet::qnn
