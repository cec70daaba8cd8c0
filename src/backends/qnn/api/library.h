#pragma once

#include <unistd.h>

#include <mutex>
#include <string>

#include "backends/qnn/api/abi.h"
#include "backends/qnn/api/locate.h"
#include "backends/qnn/api/socs.h"

namespace dragonet::qnn {

// Whether Qualcomm's library compiles for any SoC and emulates it on this platform, rather than driving a real NPU.
#if defined(__x86_64__)
inline constexpr bool kEmulated = true;
#else
inline constexpr bool kEmulated = false;
#endif

// Selects one of Qualcomm's libraries. The kDlc library only writes graphs to DLC files.
enum class Processor { kNpu, kGpu, kDlc };

// The NPU that code runs on.
struct Npu {
  std::string name;  // The SoC's name, or empty if the system does not give one.
  uint32_t architecture = 0, vtcm_megabytes = 0, cores = 1;
  // QNN does not report this. An unknown SoC is assumed to have fp16, and the self-test catches one that does not.
  bool has_fp16 = true;
  uint32_t id = 0;  // QNN's number for its SoC.

  static Npu of(const Soc& soc) { return {soc.name, soc.architecture, soc.vtcm_megabytes, 1, soc.has_fp16, soc.id}; }
  // Returns the target to compile for. For an unknown SoC this is the integer-only target, which every NPU runs.
  std::string target() const;
  // Returns that target for use in a message. For an unknown SoC, the text also offers the fp16 target.
  std::string describe_targets() const;
  // Returns why code compiled for `soc` does not run on this NPU, or "". QNN itself ignores most mismatches.
  std::string mismatch(const Soc& soc) const;
};

// One of Qualcomm's libraries, loaded and started, with the requested op packages. It stays loaded for the life of the
// process, because it does not unload cleanly.
class Library {
 public:
  static Result<Library*> open(Processor processor, const BackendSettings& settings);

  Processor processor() const { return processor_; }
  const Location& location() const { return location_; }
  // Such as "2.51.0".
  const std::string& version() const { return version_; }
  bool is_older_than(const std::string& version) const;
  const abi::Functions& call() const { return *functions_; }
  abi::Handle backend() const { return backend_; }
  // Fails in a forked child, which lacks the library's threads and would wait for them for ever.
  Status expect_same_process() const;
  // Hold this lock around every call into the library, including the functions below. Qualcomm does not say which calls
  // are safe to make concurrently.
  [[nodiscard]] std::unique_lock<std::mutex> lock() const;

  Result<Npu> real_npu(const std::string& soc_name) const;
  // Returns a device that emulates a SoC, or the real hardware if `emulated` is null. `architecture` is the real
  // Hexagon's version, with which an error can name the missing libraries.
  Result<abi::Handle> device(const Soc* emulated, uint32_t architecture = 0);
  // The emulator emulates one SoC at a time, and a context that was loaded for another SoC fails.
  bool is_emulating(const Soc* emulated) const { return emulated == last_emulated_; }
  // Shows the library's log on standard error from this level up.
  void show_log(LogLevel level);
  // From now on, gives `listener` each line that would be shown at LogLevel::kInfo.
  void listen(void (*listener)(std::string_view line));

 private:
  Status load();
  Status start();
  Status add(const OpPackage& package);

  Processor processor_ = Processor::kNpu;
  pid_t process_ = getpid();
  Location location_;
  std::string file_;  // Where the loader found it.
  std::string version_;
  const abi::Functions* functions_ = nullptr;
  abi::Handle log_ = nullptr, backend_ = nullptr;
  LogLevel log_level_ = LogLevel::kDefault;
  abi::Handle device_ = nullptr;
  const Soc* last_emulated_ = nullptr;
  std::vector<std::string> packages_;
};

// A null-terminated list of settings, as the library takes them.
class SettingList {
 public:
  void add(const abi::Setting& setting) { settings_[count_++] = setting; }
  abi::Settings get() {
    for (size_t i = 0; i < count_; ++i) pointers_[i] = &settings_[i];
    return count_ > 0 ? pointers_.data() : nullptr;
  }

 private:
  std::array<abi::Setting, 3> settings_{};
  std::array<const abi::Setting*, 4> pointers_{};
  size_t count_ = 0;
};

// "v2.51.0.260101" gives "2.51.0".
std::string version_of(std::string_view build_id);

// Turns a non-zero code into the error "Qualcomm's library could not `action`", followed by the cause.
Status check(abi::Code code, std::string_view action, ErrorCode blame = ErrorCode::kBackend);

}  // namespace dragonet::qnn
