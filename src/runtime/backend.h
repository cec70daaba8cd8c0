// The half of a backend that runs on the device. The other half is in compiler/assemble/backend_compiler.h.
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
  bool dynamic = false;  // True if a shape in the partition varies, so that it runs through a DynamicPartition.
  int32_t context = -1;  // For a backend that maps shared memory: partitions with the same number share their mappings.
};

// One session's instance of a partition whose shapes vary, with the memory that it has grown to so far.
class DynamicPartition {
 public:
  virtual ~DynamicPartition() = default;

  // Checks the inputs' types itself. The results are valid until the next run.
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
  // Returns memory that the backend can read and write without a copy, if it supports that and has room.
  virtual std::optional<Buffer> allocate_shared(int64_t /*bytes*/) const { return std::nullopt; }
  // Names the hardware, its driver and the vendor's library. A self-test's cached result is valid while this is
  // unchanged.
  virtual std::string environment() const { return ""; }
};

// How well a variant's data suits this machine, compared with other variants for the same backend.
struct Fit {
  enum Rank { kMadeForIt, kRunsAsItIs, kOncePrepared, kOther };

  Rank rank = kMadeForIt;
  std::string reason;  // Why the rank is not better.
};

struct Backend {
  std::string_view name;
  bool emulated;  // True if this machine only emulates the backend's hardware.
  // `data` is untrusted, and malformed data gives an invalid-argument error. `constants` outlives the result. A
  // constant may be read once constant_at or validate_slots has checked it.
  Result<std::unique_ptr<LoadedBackend>> (*load)(const Tree& data, std::span<const Bytes> constants,
                                                 const BackendSettings& settings, const MemoryBudget& memory);
  Fit (*fit)(const Tree& data, const BackendSettings& settings) = nullptr;  // Null if all data fits equally.
};

}  // namespace dragonet
