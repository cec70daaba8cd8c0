#include "runtime/program.h"

#include <algorithm>

#include "base/log.h"
#include "runtime/self_test.h"

namespace dragonet {
namespace {

const Backend* find_backend(std::span<const Backend> backends, std::string_view name) {
  const auto found = std::ranges::find(backends, name, &Backend::name);
  return found != backends.end() ? &*found : nullptr;
}

struct Candidate {
  const schema::Variant* variant;
  const Backend* accelerator = nullptr;  // The backend that rated the fit.
  Fit fit;
};

// Reorders the variants of each accelerator among themselves, so that code compiled for this SoC comes first.
void sort_by_fit(std::vector<Candidate>& candidates, std::span<const Backend> backends,
                 const BackendSettings& settings) {
  for (Candidate& candidate : candidates) {
    for (const schema::BackendData& data : candidate.variant->backends) {
      const Backend* backend = find_backend(backends, data.name);
      if (backend != nullptr && backend->fit != nullptr && !backend->emulated && candidates.size() > 1)
        candidate = {candidate.variant, backend, backend->fit(data.data, settings)};
    }
  }
  for (auto first = candidates.begin(); first != candidates.end(); ++first) {
    for (auto later = first + 1; later != candidates.end(); ++later) {
      if (later->accelerator == first->accelerator && later->fit.rank < first->fit.rank) std::swap(*first, *later);
    }
  }
}

// Returns the name of the variant's accelerator, or "cpu" if it uses none.
std::string_view leading_backend(const schema::Variant& variant) {
  const auto found = std::ranges::find_if(variant.backends, [](const auto& data) { return data.name != "cpu"; });
  return found != variant.backends.end() ? std::string_view(found->name) : "cpu";
}

}  // namespace

bool needs_emulation(const schema::Variant& variant, std::span<const Backend> backends) {
  return std::ranges::any_of(variant.backends, [&](const schema::BackendData& data) {
    const Backend* backend = find_backend(backends, data.name);
    return backend != nullptr && backend->emulated;
  });
}

std::vector<const schema::Variant*> by_preference(const schema::Program& program, std::span<const Backend> backends) {
  std::vector<const schema::Variant*> variants;
  for (const bool emulated : {false, true}) {
    for (const schema::Variant& variant : program.variants) {
      if (needs_emulation(variant, backends) == emulated) variants.push_back(&variant);
    }
  }
  return variants;
}

Result<std::shared_ptr<const Program>> Program::load(const std::shared_ptr<const ProgramFile>& file,
                                                     std::span<const Backend> backends, const LoadOptions& options) {
  DGN_REQUIRE(options.settings.threads >= 1 && options.settings.threads <= kMaxThreads, "threads must be from 1 to ",
              kMaxThreads, ", not ", options.settings.threads);
  DGN_REQUIRE(options.settings.max_memory >= 0 && options.settings.max_loop_rounds >= 0,
              "max_memory or max_loop_rounds is negative");
  const auto& variants = file->program.variants;
  const auto wanted = [&](const schema::Variant& variant) {
    return options.target.empty() || equal_ignoring_case(variant.target, options.target);
  };
  DGN_REQUIRE(std::ranges::any_of(variants, wanted), "the program has no variant for the target '", options.target,
              "'; it has ", join(variants, ", ", [](const auto& variant) { return variant.target; }));

  const std::string_view backend = options.backend == "npu" ? "htp" : std::string_view(options.backend);
  std::vector<Candidate> candidates;
  for (const schema::Variant* variant : by_preference(file->program, backends)) {
    if (wanted(*variant) && (backend.empty() || backend == leading_backend(*variant))) candidates.push_back({variant});
  }
  DGN_REQUIRE(!candidates.empty(), "the program has no such variant for the backend '", options.backend,
              options.backend == "htp" ? "', the NPU" : "'", "; it was compiled for ",
              join(variants, ", ", [](const auto& variant) { return variant.target; }));
  sort_by_fit(candidates, backends, options.settings);
  std::vector<const schema::Variant*> order(candidates.size());
  std::ranges::transform(candidates, order.begin(), &Candidate::variant);
  const std::shared_ptr<const Origin> origin(new Origin{
      file, {backends.begin(), backends.end()}, options.settings, MemoryBudget(options.settings.max_memory)});
  DGN_LET(std::shared_ptr<Program> program, first_that_works(origin, order, {}));
  for (const Candidate& other : std::span(candidates).last(program->untried_.size())) {
    if (other.variant > program->variant_) continue;
    const bool emulated = needs_emulation(*other.variant, backends);
    if (emulated || !other.fit.reason.empty()) {
      program->skipped_.push_back(
          {other.variant->target, emulated ? "this machine could only emulate it" : other.fit.reason});
    }
  }
  return program;
}

Result<std::shared_ptr<Program>> Program::first_that_works(const std::shared_ptr<const Origin>& origin,
                                                           Variants variants, std::vector<Skipped> skipped) {
  ErrorCode code = ErrorCode::kInternal;
  for (; !variants.empty(); variants = variants.subspan(1)) {
    auto program = std::make_shared<Program>();
    Status status = program->open(origin, *variants[0]);
    if (status.ok()) status = self_test(program, origin->settings);
    if (!status.ok()) {
      const Error error = bad_description(status.error());
      code = error.code();
      skipped.push_back({variants[0]->target, error.message()});
      continue;
    }
    // A mistake in packaging would otherwise look like a slow model.
    for (const Skipped& other : skipped) {
      if (origin->settings.options.log_level != LogLevel::kOff)
        print_line(cat("Using ", variants[0]->target, " in place of ", other.target, ": ", other.reason));
    }
    program->skipped_ = std::move(skipped);
    program->untried_ = std::vector(variants.begin() + 1, variants.end());
    return program;
  }
  return fail(code, join(skipped, "\n", [](const Skipped& s) { return cat("for ", s.target, ": ", s.reason); }));
}

const Program* Program::fail_over(const Error& cause) const {
  const bool is_hardware = cause.code() == ErrorCode::kBackend || cause.code() == ErrorCode::kUnavailable;
  if (!is_hardware || leading_backend(*variant_) == "cpu") return nullptr;
  if (const Program& known = current(); &known != this) return &known;
  // Loading is too slow to do under the mutex, so two sessions that fail together may both load the replacement.
  std::vector<Skipped> failed;
  failed.push_back({variant_->target, cat("it failed to run: ", cause.message())});
  const Result<std::shared_ptr<Program>> next = first_that_works(origin_, untried_, std::move(failed));
  if (!next.ok()) return nullptr;
  // The variants that were skipped at load time are listed first.
  std::vector<Skipped> all = skipped_;
  for (const Skipped& other : (*next)->skipped_) {
    if (std::ranges::count(all, other.target, &Skipped::target) == 0) all.push_back(Skipped(other));
  }
  (*next)->skipped_ = std::move(all);
  const std::scoped_lock lock(mutex_);
  if (replacement_ == nullptr) replacement_ = *next;
  return replacement_.get();
}

const Program& Program::current() const {
  std::unique_lock lock(mutex_);
  const Program* const next = replacement_.get();
  lock.unlock();
  return next != nullptr ? next->current() : *this;
}

std::string Program::environment() const {
  return join(backends_, "", [](const auto& backend) { return backend->environment(); });
}

void Program::log_cpu_fallback(const std::string& reason) const {
  if (verbose() || (!emulated_ && options().log_level != LogLevel::kOff && !has_logged_fallback_.exchange(true)))
    print_line(cat("Running on the CPU, as ", reason));
}

Status Program::open(const std::shared_ptr<const Origin>& origin, const schema::Variant& variant) {
  origin_ = origin;
  variant_ = &variant;
  emulated_ = needs_emulation(variant, origin->backends);
  for (const schema::BackendData& data : variant.backends) {
    const Backend* backend = find_backend(origin->backends, data.name);
    if (backend == nullptr) {
      return fail(ErrorCode::kUnavailable, "this build of Dragonet has no '", data.name, "' backend; use one that has");
    }
    DGN_LET(auto loaded, backend->load(data.data, file().constants, origin->settings, memory()));
    backends_.push_back(std::move(loaded));
  }
  state_readers_ = std::vector<uint64_t>(file().program.states.size());
  const PartitionInfo* last_dynamic = nullptr;
  for (const schema::Plan& plan : variant.plans)
    DGN_TRY(admit(routes_.emplace_back(Route{&variant, &plan, this}), last_dynamic));

  const auto& variants = file().program.variants;
  const auto cpu_variant = std::ranges::find(variants, "cpu", &schema::Variant::target);
  const Backend* cpu = find_backend(origin->backends, "cpu");
  if (cpu_variant == variants.end() || origin->settings.is_fallback || cpu == nullptr) return {};
  fallback_variant_ = &*cpu_variant;
  if (fallback_variant_ == &variant) return {};
  if (std::ranges::all_of(variant.plans, [](const auto& plan) { return plan.only_for.empty(); })) return {};
  DGN_LET(const Program* const other, fallback());
  for (const Route& route : other->routes_) routes_.emplace_back(Route(route));
  workspace_bytes_ = std::max(workspace_bytes_, other->workspace_bytes_);
  return {};
}

Result<const Program*> Program::fallback() const {
  const std::scoped_lock lock(mutex_);
  if (fallback_ == nullptr) {
    auto program = std::make_shared<Program>();
    const std::shared_ptr<Origin> origin(new Origin(*origin_));
    origin->settings.is_fallback = true;
    DGN_TRY(program->open(origin, *fallback_variant_));
    fallback_ = std::move(program);
  }
  return fallback_.get();
}

// Validates a plan against the partitions that its backends loaded, and records its workspace and state needs.
Status Program::admit(const Route& route, const PartitionInfo*& last_dynamic) {
  const schema::Plan& plan = *route.plan;
  for (const schema::Step& step : plan.steps) {
    if (step.kind != schema::StepKind::kPartition) continue;
    const auto partitions = backend(route, step).partitions();
    DGN_REQUIRE(step.partition >= 0 && step.partition < std::ssize(partitions), "there is no partition ",
                step.partition);
    const PartitionInfo& info = partitions[step.partition];
    DGN_LET(const auto inputs, slot_types(plan.slots, step.inputs, false));
    DGN_LET(const auto outputs, slot_types(plan.slots, step.outputs, true));
    const auto varies = [&](SlotId id) { return plan.slots[id].dynamic; };
    const bool fixed = std::ranges::none_of(step.inputs, varies) && std::ranges::none_of(step.outputs, varies);
    DGN_REQUIRE(inputs == info.inputs && outputs == info.outputs && (fixed || info.dynamic),
                "a step does not match its partition");
    // Each dynamic step gets a copy of its partition's tables, so sharing a partition would let a small file take much
    // memory. The compiler numbers partitions in order, which makes this easy to check.
    DGN_REQUIRE(!info.dynamic || std::less()(std::exchange(last_dynamic, &info), &info), "a partition is out of order");
    workspace_bytes_ = std::max(workspace_bytes_, info.workspace_bytes);
    for (const SlotId id : step.inputs) {
      if (info.context >= 0 && plan.slots[id].home == Home::kState)
        state_readers_[plan.slots[id].at] |= uint64_t{1} << (static_cast<uint32_t>(info.context) % 64);
    }
  }
  return {};
}

Result<Buffer> Program::allocate(int64_t bytes) const {
  DGN_TRY(memory().expect_room(bytes));
  for (const auto& backend : backends_) {
    if (const std::optional<Buffer> shared = backend->allocate_shared(bytes)) return memory().charge(*shared);
  }
  return memory().allocate(bytes);
}

std::span<const schema::Method> Program::methods() const {
  const auto& all = file().program.methods;
  return {all.begin(), std::ranges::find(all, true, &schema::Method::internal)};
}

Result<int> Program::find_method(std::string_view name) const {
  const auto methods = this->methods();
  const auto found = std::ranges::find(methods, name, &schema::Method::name);
  DGN_REQUIRE(found != methods.end(), "the program has no method '", name, "'; it has ",
              join(methods, ", ", [](const auto& method) { return method.name; }));
  return static_cast<int>(found - methods.begin());
}

}  // namespace dragonet
