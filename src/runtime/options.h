// What a caller may choose when it loads a program, and when it runs one. The enums' numbers are the C API's.
#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "base/limits.h"
#include "base/result.h"
#include "runtime/profile.h"

namespace dragonet {

enum class Performance {
  kDefault,
  kBurst,
  kSustained,
  kBalanced,
  kPowerSaver,
  kHighPerformance,
  kLowBalanced,
  kHighPowerSaver,
  kLowPowerSaver,
  kExtremePowerSaver,
  kNoVote
};
enum class Priority { kDefault, kLow, kNormal, kNormalHigh, kHigh };
enum class LogLevel { kDefault, kOff, kError, kWarning, kInfo, kVerbose };
// kBasic times each CPU step and each whole accelerator partition. kDetailed also times the operators in a partition.
enum class Profiling { kDefault, kOff, kBasic, kDetailed };
// When loading runs a variant's probes. kOnce means once for each file, device, driver and QNN version, and never on an
// emulator.
enum class SelfTest { kOnce, kAlways, kNever };

inline std::span<const std::string_view> names_of(Performance /*tag*/) {
  static constexpr std::array<std::string_view, 11> kNames = {
      "default",          "burst",        "sustained",        "balanced",        "power_saver",
      "high_performance", "low_balanced", "high_power_saver", "low_power_saver", "extreme_power_saver",
      "no_vote"};
  return kNames;
}

inline std::span<const std::string_view> names_of(Priority /*tag*/) {
  static constexpr std::array<std::string_view, 5> kNames = {"default", "low", "normal", "normal_high", "high"};
  return kNames;
}

inline std::span<const std::string_view> names_of(LogLevel /*tag*/) {
  static constexpr std::array<std::string_view, 6> kNames = {"default", "off", "error", "warning", "info", "verbose"};
  return kNames;
}

inline std::span<const std::string_view> names_of(Profiling /*tag*/) {
  static constexpr std::array<std::string_view, 4> kNames = {"default", "off", "basic", "detailed"};
  return kNames;
}

inline std::span<const std::string_view> names_of(SelfTest /*tag*/) {
  static constexpr std::array<std::string_view, 3> kNames = {"once", "always", "never"};
  return kNames;
}

// Lets a caller stop a run, which then fails with kCancelled.
class Interruption {
 public:
  virtual ~Interruption() = default;

  // Called before each step on the caller's thread, so it must be quick. `is_last` marks the call just before state is
  // stored.
  virtual bool is_requested(bool is_last) = 0;
};

struct RunOptions {
  Performance performance = Performance::kDefault;
  Priority priority = Priority::kDefault;
  LogLevel log_level = LogLevel::kDefault;
  Profiling profiling = Profiling::kDefault;
  Profile* profile = nullptr;  // The session's profile, or null if profiling is off. Each backend adds its steps.
  // A backend that fails with kOutOfRange may write the index of the offending partition input here. A session always
  // sets this pointer.
  int* input_at_fault = nullptr;
  Interruption* interruption = nullptr;

  Status check_interruption(bool is_last = false) const {
    if (interruption == nullptr || !interruption->is_requested(is_last)) return {};
    return fail(ErrorCode::kCancelled, "the run was interrupted");
  }

  // Returns these options with each default replaced by the value in `others`.
  RunOptions or_else(const RunOptions& others) const {
    const auto first = []<class T>(T own, T other) { return own != T::kDefault ? own : other; };
    return {first(performance, others.performance),
            first(priority, others.priority),
            first(log_level, others.log_level),
            first(profiling, others.profiling),
            nullptr,
            nullptr,
            interruption};
  }

  void fields(auto& field) {
    field("performance", performance);
    field("priority", priority);
    field("log_level", log_level);
    field("profiling", profiling);
  }
};

// A user's library of custom QNN operators.
struct OpPackage {
  // Maps a custom operator to the package's operator type that computes it. Only the compiler needs this.
  struct Operator {
    std::string name, type;
    std::vector<std::string> parameters;  // The names of the operator's last arguments.

    void fields(auto& field) {
      field("name", name);
      field("type", type);
      field("parameters", parameters);
    }
  };

  std::string path;
  std::string provider;   // The name of the function that returns the package's interface.
  std::string processor;  // Where its code runs: "CPU", "HTP", "GPU", or empty to let the NPU's library decide.
  std::string name;
  std::vector<Operator> operators;

  void fields(auto& field) {
    field("path", path);
    field("provider", provider);
    field("processor", processor);
    field("name", name);
    field("operators", operators);
  }
};

struct BackendSettings {
  int threads = 1;
  std::string qnn_path;           // The folder of QNN's libraries, if the caller chose one.
  std::string packaged_qnn_path;  // An installed package's QNN folder, which is used if nothing else names one.
  std::vector<std::string> kernel_libraries;  // The user's libraries of kernels for custom operators.
  std::vector<OpPackage> op_packages;
  RunOptions options;           // The defaults for each run.
  bool online_prepare = false;  // Prepares graphs on the device even if the file has compiled code for this NPU.
  std::string cache_dir;        // Caches prepared code and self-test results. Nothing is cached if it is empty.
  int64_t max_memory = 0;       // In bytes, for the program and all its sessions. 0 means the machine's memory.
  int64_t max_loop_rounds = kDefaultMaxLoopRounds;  // For each run.
  SelfTest self_test = SelfTest::kOnce;
  std::string system_root;   // A prefix for the system files that identify the SoC. Empty for this machine's files.
  bool fixed_draws = false;  // Makes random operators repeatable. Only the compiler sets it, to check a model.
  bool is_fallback = false;  // Set for the program that reruns out-of-range calls, in which the CPU avoids fp16.

  void fields(auto& field) {
    field("threads", threads);
    field("qnn_path", qnn_path);
    field("packaged_qnn_path", packaged_qnn_path);
    field("kernel_libraries", kernel_libraries);
    field("op_packages", op_packages);
    field("options", options);
    field("online_prepare", online_prepare);
    field("cache_dir", cache_dir);
    field("max_memory", max_memory);
    field("max_loop_rounds", max_loop_rounds);
    field("self_test", self_test);
  }
};

// Returns the user's cache folder by the XDG convention. It is empty where there is none, as in an Android app.
std::string default_cache_dir();

}  // namespace dragonet
