#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/fork.h"
#include "format/program_file.h"
#include "runtime/backend.h"

namespace dragonet {

struct LoadOptions {
  std::string target;  // If empty: the first variant that this hardware runs, else the first that it emulates.
                       // Among those for one accelerator, the best fit comes first.
  BackendSettings settings;
  std::string backend;  // If not empty, only the variants that are meant for it count.
};

// One variant of a file, ready to run. Immutable, and shared by its sessions.
class Program {
 public:
  struct Skipped {
    std::string target, reason;
  };

  static Result<std::shared_ptr<const Program>> load(const std::shared_ptr<const ProgramFile>& file,
                                                     std::span<const Backend> backends, const LoadOptions& options);

  const ProgramFile& file() const { return *file_; }
  const schema::Variant& variant() const { return *variant_; }
  bool emulated() const { return emulated_; }
  // The variants that were passed over, and why.
  const std::vector<Skipped>& skipped() const { return skipped_; }
  // Those that callers may run.
  std::span<const schema::Method> methods() const;
  Result<int> find_method(std::string_view name) const;

  // A plan, and the backends that its steps number.
  struct Route {
    const schema::Variant* variant;
    const schema::Plan* plan;
    const Program* owner;
  };
  // In order of preference. Where the variant has only listed shapes, the CPU variant's plans follow its own.
  const std::vector<Route>& routes() const { return routes_; }
  const LoadedBackend& backend(const Route& route, const schema::Step& step) const {
    return *route.owner->backends_[step.backend];
  }
  // Whether the file has a CPU variant, and this build can run it. It may be this one, which then runs without fp16.
  bool has_fallback() const { return fallback_variant_ != nullptr; }
  // That variant, within the same memory budget. It is loaded when it is first asked for, as most programs never need
  // it.
  Result<const Program*> fallback() const;
  int64_t workspace_bytes() const { return workspace_bytes_; }
  // For runs that do not choose.
  const RunOptions& options() const { return settings_.options; }
  int64_t max_loop_rounds() const { return settings_.max_loop_rounds; }
  // For all that the file decides the size of.
  const MemoryBudget& memory() const { return memory_; }
  // Memory that the accelerator reads and writes with no copy, or else ordinary memory.
  Result<Buffer> allocate(int64_t bytes) const;
  // For each state, a bit for each of the accelerator's contexts that reads it.
  std::span<const uint64_t> state_readers() const { return state_readers_; }

 private:
  Status open(const schema::Variant& variant, std::span<const Backend> backends);
  Status admit(const Route& route, const PartitionInfo*& last_dynamic);

  std::shared_ptr<const ProgramFile> file_;
  const schema::Variant* variant_ = nullptr;
  std::vector<std::unique_ptr<LoadedBackend>> backends_;
  std::vector<Route> routes_;
  bool emulated_ = false;
  std::vector<Skipped> skipped_;
  int64_t workspace_bytes_ = 0;
  std::vector<uint64_t> state_readers_;
  BackendSettings settings_;
  MemoryBudget memory_;
  const schema::Variant* fallback_variant_ = nullptr;
  Backend cpu_{};
  mutable BriefMutex fallback_mutex_;
  mutable std::shared_ptr<const Program> fallback_;
};

// The variants in the order that loading tries them: those that need emulation last.
std::vector<const schema::Variant*> by_preference(const schema::Program& program, std::span<const Backend> backends);
bool needs_emulation(const schema::Variant& variant, std::span<const Backend> backends);

}  // namespace dragonet
