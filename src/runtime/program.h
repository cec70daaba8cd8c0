#pragma once

#include <atomic>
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
  std::string backend;  // If not empty, only the variants that are meant for it count. "npu" stands for "htp".
};

// One variant of a file, ready to run. Its sessions share it. It is immutable, but for noting a successor.
class Program {
 public:
  struct Skipped {
    std::string target, reason;
  };

  static Result<std::shared_ptr<const Program>> load(const std::shared_ptr<const ProgramFile>& file,
                                                     std::span<const Backend> backends, const LoadOptions& options);

  const ProgramFile& file() const { return *origin_->file; }
  const schema::Variant& variant() const { return *variant_; }
  bool emulated() const { return emulated_; }
  // The variants that were passed over, and why.
  const std::vector<Skipped>& skipped() const { return skipped_; }
  // Once a run has failed with `cause`: the next variant that loads, whose `skipped` says so. Null if there is none, or
  // if the accelerator is not to blame.
  const Program* give_way(const Error& cause) const;
  // This program; or if it has given way, its last successor, on which new sessions start.
  const Program& current() const;
  // That of each backend, as LoadedBackend has it.
  std::string environment() const;
  // Logs the first call that is out of range on a device, and with DRAGONET_VERBOSE every one.
  void tell_of_call_on_cpu(const std::string& reason) const;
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
  const RunOptions& options() const { return origin_->settings.options; }
  int64_t max_loop_rounds() const { return origin_->settings.max_loop_rounds; }
  // For all that the file decides the size of.
  const MemoryBudget& memory() const { return origin_->memory; }
  // Memory that the accelerator reads and writes with no copy, or else ordinary memory.
  Result<Buffer> allocate(int64_t bytes) const;
  // For each state, a bit for each of the accelerator's contexts that reads it.
  std::span<const uint64_t> state_readers() const { return state_readers_; }

 private:
  // What the programs that come from one `load` have in common.
  struct Origin {
    std::shared_ptr<const ProgramFile> file;
    std::vector<Backend> backends;
    BackendSettings settings;
    MemoryBudget memory;
  };
  using Variants = std::span<const schema::Variant* const>;

  // The first of `variants` that loads and passes its self-test. It logs `skipped`, and the others that it passes over.
  static Result<std::shared_ptr<Program>> first_that_works(const std::shared_ptr<const Origin>& origin,
                                                           Variants variants, std::vector<Skipped> skipped);
  Status open(const std::shared_ptr<const Origin>& origin, const schema::Variant& variant);
  Status admit(const Route& route, const PartitionInfo*& last_dynamic);

  std::shared_ptr<const Origin> origin_;
  const schema::Variant* variant_ = nullptr;
  std::vector<std::unique_ptr<LoadedBackend>> backends_;
  std::vector<Route> routes_;
  bool emulated_ = false;
  std::vector<Skipped> skipped_;
  int64_t workspace_bytes_ = 0;
  std::vector<uint64_t> state_readers_;
  std::vector<const schema::Variant*> untried_;  // In order of preference.
  const schema::Variant* fallback_variant_ = nullptr;
  mutable std::atomic<bool> has_told_of_call_ = false;
  mutable BriefMutex mutex_;  // Guards these two, each of which is set once.
  mutable std::shared_ptr<const Program> fallback_, successor_;
};

// The variants in the order that loading tries them: those that need emulation last.
std::vector<const schema::Variant*> by_preference(const schema::Program& program, std::span<const Backend> backends);
bool needs_emulation(const schema::Variant& variant, std::span<const Backend> backends);

}  // namespace dragonet
