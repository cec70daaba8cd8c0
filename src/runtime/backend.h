// The half of a backend that runs on the device. compiler/assemble/backend_compiler.h has the other.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/memory_budget.h"
#include "base/tensor.h"
#include "base/tree.h"
#include "runtime/options.h"
#include "runtime/thread_pool.h"

namespace dragonet {

struct PartitionInfo {
  std::vector<TensorType> inputs, outputs;
  int64_t workspace_bytes = 0;
  bool dynamic = false;  // Some shape in it varies, so it runs through a DynamicPartition.
  int32_t context = -1;  // If the backend maps shared memory: partitions with the same number map it together.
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
  // The message of a kOutOfRange is a clause, such as "a value of 90000 is beyond fp16, which ends at 65504".
  virtual Status run(int partition, Views inputs, Views outputs, std::byte* workspace,
                     const RunOptions& options) const = 0;
  virtual std::unique_ptr<DynamicPartition> instantiate(int /*partition*/) const { return nullptr; }
  // Memory that the backend reads and writes with no copy, if it has such and there is room.
  virtual std::optional<Buffer> allocate_shared(int64_t /*bytes*/) const { return std::nullopt; }
  // Names the hardware, its driver and the vendor's library. A self-test's verdict holds while this stays the same.
  virtual std::string environment() const { return ""; }
};

// How well a backend's data suits this machine, among others for the same backend.
struct Fit {
  enum Rank { kMadeForIt, kRunsAsItIs, kOncePrepared, kOther };

  Rank rank = kMadeForIt;
  std::string reason;  // Why it is no better.
};

struct Backend {
  std::string_view name;
  bool emulated;  // Whether this machine only imitates the backend's hardware.
  // `data` is untrusted: a fault in it is an invalid-argument error. `constants` outlives the result, and
  // each may be read once constant_at or validate_slots has checked it.
  Result<std::unique_ptr<LoadedBackend>> (*load)(const Tree& data, std::span<const Bytes> constants,
                                                 const BackendSettings& settings, const MemoryBudget& memory);
  Fit (*fit)(const Tree& data, const BackendSettings& settings) = nullptr;  // Null if all suit it alike.
};

}  // namespace dragonet
