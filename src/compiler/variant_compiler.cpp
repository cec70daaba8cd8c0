#include "compiler/variant_compiler.h"

#include "base/log.h"
#include "compiler/assemble/assembler.h"
#include "compiler/assemble/shard_cuts.h"
#include "compiler/check/fault_finder.h"
#include "compiler/check/primer.h"
#include "compiler/check/references.h"
#include "compiler/decisions.h"
#include "compiler/quantize/quantizer.h"
#include "compiler/quantize/rotate_stream.h"
#include "compiler/ranges/branch_examples.h"
#include "compiler/ranges/range_planner.h"
#include "compiler/ranges/stages.h"
#include "compiler/trial/selections.h"
#include "compiler/variant_checks.h"
#include "ops/control.h"
#include "ops/dynamic.h"

namespace dragonet {
namespace {

class VariantCompiler {
 public:
  VariantCompiler(Model model, const Target& target, const CompileOptions& options, const Runner& runner,
                  const Progress& progress)
      : model_(std::move(model)),
        target_(target),
        options_(options),
        runner_(runner),
        progress_(progress),
        quantizer_(model_, target, options, runner, progress),
        checks_(model_, target, options, runner_, progress, decisions_.placement) {}

  // The loop ends, because each round raises a precision, moves a node or adds a cut, and each can happen only finitely
  // often.
  Result<schema::Variant> run(ConstantPool& pool, StandIn& stand_in) {
    DGN_TRY(progress_(cat("Measuring ranges for ", target_.name), 0));
    if (target_.has_fp16) DGN_TRY(ranges::give_examples_to_branches(model_, target_, runner_));
    for (int i = 0; i < method_count(); ++i)
      DGN_TRY(ranges_.emplace_back(model_, i, target_, runner_, moves()).rewrite());
    DGN_TRY(quantize::rotate_residual_stream(model_, target_, runner_.settings.threads));
    DGN_TRY(ranges::rewrite_stages(model_, target_, runner_));
    DGN_TRY(progress_(cat("Checking ", target_.name), 0));
    DGN_TRY(check_references(model_, target_, runner_));
    DGN_LET(decisions_.precision, quantizer_.start());
    while (std::ssize(ranges_) > method_count()) ranges_.pop_back();
    DGN_TRY(progress_(cat("Partitioning for ", target_.name), 0));
    for (const Method& method : model_.methods) decisions_.placement.push_back(first_assignment(method));
    for (int i = 0; i < method_count(); ++i) DGN_TRY(ranges_[i].keep_exact_values(decisions_.placement[i]));
    leave_cpu_nodes_in_fp32();
    DGN_TRY(settle_precisions());
    DGN_TRY(progress_(cat("Trying other inputs for ", target_.name), 0));
    if (target_.accelerator && options_.check != CheckLevel::kNone) {
      DGN_LET(runner_.primer, make_primer(target_, runner_.settings));
    }
    for (int i = 0; i < method_count(); ++i) {
      DGN_TRY(ranges_[i].try_stress_inputs(decisions_.placement[i]));
      DGN_TRY(checks_.choose_cases(i, quantizer_));
    }
    while (true) {
      DGN_TRY(enforce_no_fallback());
      if (options_.fallback) DGN_TRY(move_small_partitions());
      if (target_.accelerator)
        cut_into_shards(model_.methods, target_, target_.accelerator->weight_limits(), decisions_.placement);
      const Decisions before = decisions_;
      ConstantPool trial = pool;
      auto variant = attempt(trial, stand_in = {});
      if (variant.ok() && *variant) {
        pool = std::move(trial);
        return with_accuracy(std::move(**variant));
      }
      if (!variant.ok()) DGN_TRY(recover_from(variant.error()));
      raise_refused(before);
      if (quantizer_.measures()) DGN_TRY(settle_precisions());
    }
  }

 private:
  int method_count() const { return static_cast<int>(model_.methods.size()); }
  ranges::Moves moves() const {
    if (!options_.fallback) return ranges::Moves::kNone;
    return options_.follows_placement ? ranges::Moves::kOverflows : ranges::Moves::kAny;
  }

  Assignment first_assignment(const Method& method) const {
    Assignment assignment(method.graph, target_.accelerator != nullptr);
    const std::map<ValueId, const Node*> row_writes = find_row_writes(method);
    const Selections selections(method.graph);
    for (int i = 0; i < std::ssize(method.graph.nodes); ++i) {
      const Node& node = method.graph.nodes[i];
      if (method.recipe.keeps_on_cpu(node) || row_writes.contains(node.outputs[0])) assignment.refuse(i, "");
      if (assignment.accelerated[i] && selections.is_postprocessing(i))
        assignment.refuse(
            i, "it selects which results are returned, which needs fp32 and a shape that depends on the data");
    }
    return assignment;
  }

  // Adjusts precisions until the accelerator takes every node that is assigned to it, and min_sqnr holds.
  Status settle_precisions() {
    for (bool changed = true; changed;) {
      DGN_TRY(quantizer_.annotate(decisions_.precision));
      const Decisions before = decisions_;
      for (int i = 0; i < method_count() && target_.accelerator; ++i) DGN_TRY(assign(i));
      changed = raise_refused(before);
      if (changed) continue;
      DGN_LET(changed, quantizer_.reach_min_sqnr(decisions_.precision));
    }
    return {};
  }

  // Gives the nodes that have just left the accelerator another try there, if they have a higher precision to try.
  // Returns whether any node's quantization may have changed.
  bool raise_refused(const Decisions& before) {
    bool changed = false;
    for (int m = 0; m < method_count(); ++m) {
      for (int i = 0; i < std::ssize(before.placement[m].accelerated); ++i) {
        if (!before.placement[m].accelerated[i] || decisions_.placement[m].accelerated[i]) continue;
        changed |= quantizer_.measures();
        if (!quantizer_.raise(m, i, decisions_.placement[m].reasons[i], decisions_.precision)) continue;
        log_line(cat("Raising the precision of ", describe(model_.methods[m].graph.nodes[i]), ": ",
                     decisions_.placement[m].reasons[i]));
        decisions_.placement[m].restore(i);
      }
    }
    return changed;
  }

  void leave_cpu_nodes_in_fp32() {
    for (int m = 0; m < method_count() && target_.accelerator; ++m) {
      for (int i = 0; i < std::ssize(decisions_.placement[m].accelerated); ++i) {
        if (!decisions_.placement[m].accelerated[i])
          quantizer_.leave_in_fp32(m, i, decisions_.placement[m].reasons[i], decisions_.precision);
      }
    }
  }

  Status move_small_partitions() {
    for (int m = 0; m < method_count() && target_.accelerator; ++m)
      keep_small_partitions_on_cpu(model_.methods[m].graph, target_.accelerator->cost_model().least_work,
                                   decisions_.placement[m]);
    leave_cpu_nodes_in_fp32();
    return quantizer_.annotate(decisions_.precision);
  }

  // Returns why a node must leave the accelerator even if the backend would take it, or else an empty string.
  std::string own_reason(int method, int index) const {
    const Node& node = model_.methods[method].graph.nodes[index];
    for (const schema::Placement& earlier : options_.on_cpu) {
      if (earlier.op == ops::display_name(node.op) && earlier.module == node.origin.module &&
          earlier.source == node.origin.source)
        return earlier.reason;
    }
    return quantizer_.reason_for_fp32(method, index, decisions_.precision);
  }

  Status assign(int method) {
    const Graph& graph = model_.methods[method].graph;
    Assignment& assignment = decisions_.placement[method];
    DGN_LET(const auto reasons, target_.accelerator->refusals(graph));
    for (int i = 0; i < std::ssize(graph.nodes); ++i) {
      if (!assignment.accelerated[i]) continue;
      if (!reasons[i].empty()) assignment.refuse(i, reasons[i]);
      if (const std::string reason = own_reason(method, i); !reason.empty()) assignment.refuse(i, reason);
      // The session runs a branch or a loop itself, and the bodies are placed separately.
      if (is_control(graph.nodes[i])) assignment.refuse(i, "");
    }
    return {};
  }

  Result<schema::Variant> with_accuracy(schema::Variant variant) {
    variant.precision = quantizer_.precision_name();
    for (int i = 0; i < method_count() && quantizer_.measures(); ++i)
      DGN_TRY(quantizer_.report(i, placed_nodes(model_.methods[i], decisions_.placement[i]), decisions_.precision,
                                variant.plans[i]));
    return variant;
  }

  Status enforce_no_fallback() const {
    if (options_.fallback) return {};
    std::string list;
    for (int m = 0; m < method_count(); ++m) {
      const auto& reasons = decisions_.placement[m].reasons;
      for (size_t i = 0; i < reasons.size(); ++i) {
        if (!reasons[i].empty()) list += cat("\n  ", describe(model_.methods[m].graph.nodes[i]), ": ", reasons[i]);
      }
    }
    if (list.empty()) return {};
    return fail(ErrorCode::kUnsupported,
                "with fallback=False every operator must run on the accelerator, but these cannot:", list,
                "\nChange them in the model, or pass fallback=True to run them on the CPU.");
  }

  // Assembles and checks the variant once. Returns nothing if a check changed the decisions, which calls for another
  // round.
  Result<std::optional<schema::Variant>> attempt(ConstantPool& pool, StandIn& stand_in) {
    DGN_TRY(progress_(cat("Compiling for ", target_.name), 0));
    std::vector<std::vector<schema::InputLimit>> limits;
    for (int i = 0; i < method_count(); ++i) limits.push_back(ranges_[i].guard(decisions_.placement[i]));
    DGN_LET(schema::Variant variant, assemble_variant(model_, decisions_.placement, target_, pool, &stand_in));
    for (int i = 0; i < method_count(); ++i) variant.plans[i].limits = limits[i];
    DGN_TRY(progress_(cat("Checking ", target_.name), 0));
    // Small models' results vary most by chance, so their probes are made early enough to be tried along with the
    // check.
    DGN_LET(const auto probed, checks_.add_probes(variant, true));
    ConstantPool here = pool;
    schema::Variant runnable = with_stand_in(variant, stand_in, here);
    const bool too_large =
        options_.check != CheckLevel::kFull && here.bytes() - pool.bytes() > checks_.most_stand_in_bytes();
    Trial trial{assemble_file(model_, {std::move(runnable)}, std::move(here)), too_large};
    if (target_.accelerator && (method_count() > 1 || !probed.empty()) && !too_large)
      checks_.try_with_probes(trial, probed, variant);
    for (int i = 0; i < method_count(); ++i) {
      const std::string why = checks_.why_unchecked(i);
      if (!why.empty()) {
        // Even an unchecked file is loaded once, so that a successful compile always gives a file that loads.
        if (!too_large && !std::exchange(trial.loads, true)) {
          DGN_TRY(target_.accelerator ? runner_.run_in_helper(trial.file, Runner::kLoadOnly, {}, 0)
                                      : runner_.run_here(trial.file, Runner::kLoadOnly, {}));
        }
        variant.plans[i].check.unchecked = cat("Every result: ", why, ".");
        continue;
      }
      DGN_LET(const Checker::Report report, checks_.checker(i).check(trial, options_.check));
      if (const auto* diagnosis = std::get_if<Diagnosis>(&report)) {
        act_on(i, *diagnosis);
        return std::nullopt;
      }
      variant.plans[i].check = std::get<schema::Check>(report);
      DGN_LET(const bool falls_short,
              quantizer_.account_for_shortfall(i, variant.plans[i].check, decisions_.precision));
      if (falls_short) return std::nullopt;
    }
    DGN_TRY(checks_.add_probes(variant, false));
    return variant;
  }

  // A node at fault leaves the accelerator, though raise_refused may bring it back in a higher precision.
  void act_on(int method, const Diagnosis& diagnosis) {
    Assignment& assignment = decisions_.placement[method];
    for (const auto& [node, reason] : diagnosis.at_fault) assignment.refuse(node, reason);
    assignment.cuts.insert(diagnosis.cuts.begin(), diagnosis.cuts.end());
    assignment.is_precise |= diagnosis.needs_precise_forms;
  }

  Status recover_from(const Error& error) {
    if (error.code() != ErrorCode::kBackend) return error;
    DGN_TRY(progress_(cat("Looking for the operator that fails on ", target_.name), 0));
    bool changed = false;
    for (int i = 0; i < method_count(); ++i) {
      const FaultFinder finder(model_.methods[i].graph, target_, runner_, nullptr);
      DGN_LET(const Diagnosis diagnosis, finder.search(decisions_.placement[i]));
      act_on(i, diagnosis);
      changed |= !diagnosis.empty();
    }
    return changed ? Status() : error;
  }

  Model model_;
  const Target& target_;
  const CompileOptions& options_;
  Runner runner_;
  const Progress& progress_;
  quantize::Quantizer quantizer_;
  Decisions decisions_;
  VariantChecks checks_;
  std::vector<ranges::RangePlanner> ranges_;  // By method.
};

}  // namespace

Result<schema::Variant> compile_variant(Model model, const Target& target, const CompileOptions& options,
                                        const Runner& runner, const Progress& progress, ConstantPool& pool,
                                        StandIn& stand_in) {
  return VariantCompiler(std::move(model), target, options, runner, progress).run(pool, stand_in);
}

}  // namespace dragonet
