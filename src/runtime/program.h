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
  // If empty, loading picks the first variant that this hardware runs, or else the first that it emulates. Among
  // the variants for one accelerator, the best fit comes first.
  std::string target;
  BackendSettings settings;
  std::string backend;  // If not empty, only variants for this backend are considered. "npu" is an alias of "htp".
};

// One variant of a file, ready to run, and shared by its sessions. It is immutable, except that it records its
// replacement after a failover and loads its CPU fallback on demand.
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
  // Returns the variants that were skipped, and why.
  const std::vector<Skipped>& skipped() const { return skipped_; }
  // Call this after a run has failed with `cause`. Returns the next variant that loads, whose `skipped` records the
  // failure. Returns null if there is no such variant, or if the accelerator is not to blame.
  const Program* fail_over(const Error& cause) const;
  // Returns the program on which new sessions start: this one, or its latest replacement after a failover.
  const Program& current() const;
  // Returns every backend's LoadedBackend::environment, concatenated.
  std::string environment() const;
  // Logs that an out-of-range call runs on the CPU: the first time on a device, and every time with DRAGONET_VERBOSE.
  void log_cpu_fallback(const std::string& reason) const;
  // Returns the methods that callers may run, which excludes internal methods.
  std::span<const schema::Method> methods() const;
  Result<int> find_method(std::string_view name) const;

  // A plan, with the program that owns the backends which its steps refer to.
  struct Route {
    const schema::Variant* variant;
    const schema::Plan* plan;
    const Program* owner;
  };
  // Returns the routes in order of preference. If the variant has plans for listed shapes, the CPU variant's plans
  // follow, to take other shapes.
  const std::vector<Route>& routes() const { return routes_; }
  const LoadedBackend& backend(const Route& route, const schema::Step& step) const {
    return *route.owner->backends_[step.backend];
  }
  // Whether the file has a CPU variant that this build can run. That may be this variant, which then reruns without
  // fp16.
  bool has_fallback() const { return fallback_variant_ != nullptr; }
  // Returns the CPU variant, which shares this program's memory budget. It is loaded on first use, since most programs
  // never need it.
  Result<const Program*> fallback() const;
  int64_t workspace_bytes() const { return workspace_bytes_; }
  // Returns the default options for each run.
  const RunOptions& options() const { return origin_->settings.options; }
  int64_t max_loop_rounds() const { return origin_->settings.max_loop_rounds; }
  // Every allocation whose size comes from the file must go through this budget.
  const MemoryBudget& memory() const { return origin_->memory; }
  // Returns memory that the accelerator can use without a copy if possible, and otherwise ordinary memory.
  Result<Buffer> allocate(int64_t bytes) const;
  // Returns a bit mask for each state, with a bit for each accelerator context that reads the state.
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

  // Returns the first of `variants` that loads and passes its self-test. Logs `skipped`, and any others that it skips.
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
  std::vector<const schema::Variant*> untried_;  // The variants to fail over to, in order of preference.
  const schema::Variant* fallback_variant_ = nullptr;
  mutable std::atomic<bool> has_logged_fallback_ = false;
  mutable BriefMutex mutex_;  // Guards the two pointers below, each of which is set once.
  mutable std::shared_ptr<const Program> fallback_, replacement_;
};

// Returns the variants in the order in which loading tries them. Those that need emulation come last.
std::vector<const schema::Variant*> by_preference(const schema::Program& program, std::span<const Backend> backends);
bool needs_emulation(const schema::Variant& variant, std::span<const Backend> backends);

}  // namespace dragonet
