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
// Basic times each of the CPU's steps and each whole partition of an accelerator's. Detailed looks inside those too.
enum class Profiling { kDefault, kOff, kBasic, kDetailed };
// When loading runs a variant's probes. Once is for each file, device, driver and QNN, and never on an emulator.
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

  // Asked before each step, on the caller's thread, so it must be quick. `is_last` is just before state is stored.
  virtual bool is_requested(bool is_last) = 0;
};

struct RunOptions {
  Performance performance = Performance::kDefault;
  Priority priority = Priority::kDefault;
  LogLevel log_level = LogLevel::kDefault;
  Profiling profiling = Profiling::kDefault;
  Profile* profile = nullptr;  // The session's, if it is profiling. Each backend adds its steps to it.
  // A backend that fails with kOutOfRange may write here which of the partition's inputs is at fault. A session always
  // gives it.
  int* input_at_fault = nullptr;
  Interruption* interruption = nullptr;

  Status check_interruption(bool is_last = false) const {
    if (interruption == nullptr || !interruption->is_requested(is_last)) return {};
    return fail(ErrorCode::kCancelled, "the run was interrupted");
  }

  // With each default replaced by the choice in `others`.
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

// A library of the user's with operators for QNN.
struct OpPackage {
  // Which of its types computes a custom operator. Only compiling needs these.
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
  std::string provider;   // The function that gives its interface.
  std::string processor;  // What its code is for: "CPU", "HTP", "GPU", or empty to let the NPU's library decide.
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
  std::string qnn_path;           // The caller's own choice.
  std::string packaged_qnn_path;  // Where an installed package has the libraries, if nothing else names a place.
  std::vector<std::string> kernel_libraries;  // The user's, with the kernels of custom operators.
  std::vector<OpPackage> op_packages;
  RunOptions options;           // For runs that do not choose.
  bool online_prepare = false;  // Even where the file has code that is ready for this NPU.
  std::string cache_dir;        // For prepared code and verdicts. Nothing is kept if it is empty.
  int64_t max_memory = 0;       // In bytes, for the program and its sessions together. 0 is all that the machine has.
  int64_t max_loop_rounds = kDefaultMaxLoopRounds;  // In one run.
  SelfTest self_test = SelfTest::kOnce;
  std::string system_root;   // Under which the files that name the SoC lie. Empty for this machine's own.
  bool fixed_draws = false;  // Only the compiler's trials set it, so that they can check a random model.
  bool is_fallback = false;  // It takes the calls that are out of range, so the CPU computes nothing in fp16.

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

// The user's own folder for caches, by the XDG convention. Empty where there is none, as in an Android app.
std::string default_cache_dir();

}  // namespace dragonet
