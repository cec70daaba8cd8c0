// The half of a backend that runs on the device. compiler/backend_compiler.h has the other.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/tensor.h"
#include "base/tree.h"
#include "runtime/profile.h"
#include "runtime/thread_pool.h"

namespace dragonet {

enum class Performance { kDefault, kBurst, kSustained, kBalanced, kPowerSaver };

inline std::span<const std::string_view> names_of(Performance /*tag*/) {
  static constexpr std::array<std::string_view, 5> kNames = {"default", "burst", "sustained", "balanced",
                                                             "power_saver"};
  return kNames;
}

// Options for one run.
struct RunOptions {
  Performance performance = Performance::kDefault;
  Profile* profile = nullptr;  // Each backend adds its steps to it.

  void fields(auto& field) { field("performance", performance); }
};

struct BackendSettings {
  int threads = 1;
  std::string qnn_path;           // The caller's own choice.
  std::string packaged_qnn_path;  // Where an installed package has the libraries, if nothing else names a place.
  std::vector<std::string> kernel_libraries;  // The user's, with the kernels of custom operators.

  void fields(auto& field) {
    field("threads", threads);
    field("qnn_path", qnn_path);
    field("packaged_qnn_path", packaged_qnn_path);
    field("kernel_libraries", kernel_libraries);
  }
};

struct PartitionInfo {
  std::vector<TensorType> inputs, outputs;
  int64_t workspace_bytes = 0;
  bool dynamic = false;  // Some shape in it varies, so it runs through a DynamicPartition.
};

// One session's copy of a partition whose shapes vary, with the memory that they have needed so far.
class DynamicPartition {
 public:
  virtual ~DynamicPartition() = default;

  // Checks the inputs' types itself. The results last until it runs again.
  virtual Result<Views> run(Views inputs, const RunOptions& options) = 0;
};

// A backend's partitions, loaded. Sessions share it, and may run it at the same time.
class LoadedBackend {
 public:
  virtual ~LoadedBackend() = default;

  virtual std::span<const PartitionInfo> partitions() const = 0;
  // The tensors have the partition's types. `workspace` belongs to the session, and keeps nothing between runs.
  virtual Status run(int partition, Views inputs, Views outputs, std::byte* workspace,
                     const RunOptions& options) const = 0;
  virtual std::unique_ptr<DynamicPartition> instantiate(int /*partition*/) const { return nullptr; }
};

struct Backend {
  std::string_view name;
  bool emulated;  // Whether this machine only imitates the backend's hardware.
  // `data` is untrusted: a fault in it is an invalid-argument error. `constants` outlives the result.
  Result<std::unique_ptr<LoadedBackend>> (*load)(const Tree& data, std::span<const Bytes> constants,
                                                 const BackendSettings& settings);
};

}  // namespace dragonet
