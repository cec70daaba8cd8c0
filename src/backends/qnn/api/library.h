#pragma once

#include <unistd.h>

#include <mutex>
#include <string>

#include "backends/qnn/api/abi.h"
#include "backends/qnn/api/locate.h"
#include "backends/qnn/api/socs.h"

namespace dragonet::qnn {

// Whether this build's library compiles for any SoC and imitates it, rather than driving a real NPU.
#if defined(__x86_64__)
inline constexpr bool kEmulated = true;
#else
inline constexpr bool kEmulated = false;
#endif

// Which of Qualcomm's libraries. The last only writes graphs to DLC files.
enum class Processor { kNpu, kGpu, kDlc };

// The NPU that code runs on.
struct Npu {
  std::string name;  // Of its SoC; empty if the system does not say.
  uint32_t architecture = 0, vtcm_megabytes = 0, cores = 1;
  bool has_fp16 = true;  // QNN does not tell, so an unknown SoC has the benefit of the doubt, and the self-test.
  uint32_t id = 0;       // QNN's number for its SoC.

  static Npu of(const Soc& soc) { return {soc.name, soc.architecture, soc.vtcm_megabytes, 1, soc.has_fp16, soc.id}; }
  // The name under which to compile for it. For an unknown SoC that is in integers, which every NPU has.
  std::string target() const;
  // That name, and for an unknown SoC the one with fp16 too, as a clause.
  std::string describe_targets() const;
  // Why code for `soc` does not run on it, or an empty string. QNN itself lets most mismatches pass.
  std::string mismatch(const Soc& soc) const;
};

// One of Qualcomm's libraries, loaded and started, with the op packages that have been asked for. It stays for the life
// of the process, as it does not unload cleanly.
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
  // A forked child lacks the library's threads, and would wait for them for ever.
  Status expect_same_process() const;
  // To be held around calls, as Qualcomm does not say which are safe together. The functions below need it.
  [[nodiscard]] std::unique_lock<std::mutex> lock() const;

  Result<Npu> real_npu(const std::string& soc_name) const;
  // The emulator for a SoC; or for null, the real hardware, whose Hexagon version lets an error name what is missing.
  Result<abi::Handle> device(const Soc* emulated, uint32_t architecture = 0);
  // The emulator imitates one SoC at a time, and a context that it loaded for another fails.
  bool imitates(const Soc* emulated) const { return emulated == last_emulated_; }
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

// Nothing for success; otherwise "Qualcomm's library could not `action`", and why.
Status check(abi::Code code, std::string_view action, ErrorCode blame = ErrorCode::kBackend);

}  // namespace dragonet::qnn
