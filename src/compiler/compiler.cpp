#include "compiler/compiler.h"

#include "compiler/assembler.h"
#include "compiler/passes/passes.h"
#include "ops/control.h"
#include "ops/dynamic.h"
#include "ops/movement.h"

namespace dragonet {
namespace {

constexpr std::string_view kOverrideReason = "precision_overrides keeps it in fp32";

// Compiles one variant, going round again whenever a node has to leave the accelerator.
class VariantCompiler {
 public:
  VariantCompiler(const Model& model, const Target& target, const CompileOptions& options, const Runner& runner,
                  const Progress& progress)
      : model_(model), target_(target), options_(options), runner_(runner), progress_(progress) {}

  // Each round moves a node or adds a cut, and there are only so many of either.
  Result<schema::Variant> run(ConstantPool& pool) {
    DGN_TRY(progress_(cat("Partitioning for ", target_.name)));
    for (const Method& method : model_.methods) DGN_TRY(assign(method.graph));
    while (true) {
      DGN_TRY(enforce_no_fallback());
      for (size_t i = 0; i < assignments_.size() && options_.fallback; ++i)
        keep_slivers_on_cpu(model_.methods[i].graph, assignments_[i]);
      ConstantPool trial = pool;
      auto variant = attempt(trial);
      if (variant.ok() && *variant) {
        pool = std::move(trial);
        return std::move(**variant);
      }
      if (!variant.ok()) DGN_TRY(recover_from(variant.error()));
    }
  }

 private:
  Checker checker(int method) const { return {model_, method, target_, runner_}; }

  Status assign(const Graph& graph) {
    Assignment& assignment = assignments_.emplace_back(graph, target_.accelerator != nullptr);
    if (!target_.accelerator) return {};
    DGN_LET(const auto reasons, target_.accelerator->refusals(graph));
    const std::set<std::string> in_fp32(options_.fp32_modules.begin(), options_.fp32_modules.end());
    for (int i = 0; i < std::ssize(graph.nodes); ++i) {
      if (!reasons[i].empty()) assignment.refuse(i, reasons[i]);
      if (in_fp32.contains(graph.nodes[i].origin.module)) assignment.refuse(i, std::string(kOverrideReason));
      for (const schema::Placement& earlier : options_.on_cpu) {
        const auto& [op, inputs, outputs, origin] = graph.nodes[i];
        if (earlier.op == ops::display_name(op) && earlier.module == origin.module && earlier.source == origin.source)
          assignment.refuse(i, earlier.reason);
      }
      // The session runs it, and its parts are placed on their own.
      if (graph.nodes[i].op.as<ops::Control>() != nullptr) assignment.refuse(i, "");
    }
    return {};
  }

  Status enforce_no_fallback() const {
    if (options_.fallback) return {};
    std::string list;
    for (size_t m = 0; m < assignments_.size(); ++m) {
      const auto& reasons = assignments_[m].reasons;
      for (size_t i = 0; i < reasons.size(); ++i) {
        if (!reasons[i].empty()) list += cat("\n  ", describe(model_.methods[m].graph.nodes[i]), ": ", reasons[i]);
      }
    }
    if (list.empty()) return {};
    return fail(ErrorCode::kUnsupported,
                "with fallback=False every operator must run on the accelerator, but these cannot:", list,
                "\nChange them in the model, or pass fallback=True to run them on the CPU.");
  }

  // Nothing, if a check changed the assignments.
  Result<std::optional<schema::Variant>> attempt(ConstantPool& pool) {
    DGN_TRY(progress_(cat("Compiling for ", target_.name)));
    DGN_LET(schema::Variant variant, assemble_variant(model_, assignments_, target_, pool));
    DGN_TRY(progress_(cat("Checking ", target_.name)));
    DGN_LET(const Bytes file, assemble_file(model_, {variant}, pool));
    bool loaded = false;
    for (int i = 0; i < std::ssize(assignments_); ++i) {
      const std::string why =
          options_.check == CheckLevel::kNone ? "it was compiled with check=False" : model_.methods[i].unchecked;
      if (!why.empty()) {
        // A file that compiled always loads.
        if (!std::exchange(loaded, true)) {
          DGN_TRY(target_.accelerator ? runner_.run_in_helper(file, Runner::kLoadOnly, {}, 0)
                                      : runner_.run_here(file, Runner::kLoadOnly, {}));
        }
        variant.plans[i].check.unchecked = cat("Every result: ", why, ".");
        continue;
      }
      DGN_LET(const auto record, checker(i).check(file, options_.check, assignments_[i]));
      if (!record) return std::nullopt;
      variant.plans[i].check = *record;
    }
    return variant;
  }

  Status recover_from(const Error& error) {
    if (error.code != ErrorCode::kBackend) return error;
    DGN_TRY(progress_(cat("Looking for the operator that fails on ", target_.name)));
    bool changed = false;
    for (int i = 0; i < std::ssize(assignments_); ++i) {
      DGN_LET(const bool rerouted, checker(i).reroute(assignments_[i]));
      changed |= rerouted;
    }
    return changed ? Status() : error;
  }

  const Model& model_;
  const Target& target_;
  const CompileOptions& options_;
  const Runner& runner_;
  const Progress& progress_;
  std::vector<Assignment> assignments_;
};

// State is written after a run, one tensor at a time, so a new value that is another state's old one needs a copy.
Status copy_swapped_states(Method& method) {
  Graph& graph = method.graph;
  const auto states = std::span(graph.inputs).subspan(method.input_count());
  for (ValueId& id : std::span(graph.outputs).subspan(method.output_count())) {
    if (std::ranges::find(states, id) == states.end()) continue;
    DGN_LET(id, graph.add(ops::Reshape{graph.type(id).shape}, {id}));
  }
  return {};
}

}  // namespace

Result<Bytes> compile(Model model, std::span<const Target> targets, const CompileOptions& options, const Runner& runner,
                      const Progress& progress) {
  DGN_TRY(progress("Simplifying"));
  for (Method& method : model.methods) {
    DGN_TRY(passes::simplify(method.graph));
    DGN_TRY(copy_swapped_states(method));
  }
  ConstantPool pool;
  std::vector<schema::Variant> variants;
  for (const Target& target : targets) {
    Model served = model;
    const Audience other = target.accelerator ? Audience::kCpu : Audience::kAccelerators;
    std::erase_if(served.methods, [&](const Method& method) { return method.audience == other; });
    auto variant = VariantCompiler(served, target, options, runner, progress).run(pool);
    if (!variant.ok()) return variant.error().within(cat("cannot compile for ", target.name));
    variants.push_back(std::move(*variant));
  }
  return assemble_file(model, std::move(variants), std::move(pool));
}

}  // namespace dragonet
