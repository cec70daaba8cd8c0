#include "compiler/variant_compiler.h"

#include "base/log.h"
#include "compiler/assemble/assembler.h"
#include "compiler/assemble/shard_cuts.h"
#include "compiler/check/checker.h"
#include "compiler/check/fault_finder.h"
#include "compiler/check/graph_check.h"
#include "compiler/check/primer.h"
#include "compiler/check/probe_maker.h"
#include "compiler/check/references.h"
#include "compiler/decisions.h"
#include "compiler/quantize/quantizer.h"
#include "compiler/quantize/rotate_stream.h"
#include "compiler/ranges/branch_examples.h"
#include "compiler/ranges/range_planner.h"
#include "compiler/ranges/stages.h"
#include "compiler/trial/selections.h"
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
        quantizer_(model_, target, options, runner, progress) {}

  // The loop ends, because each round raises a precision, moves a node or adds a cut, and each can happen only finitely
  // often.
  Result<schema::Variant> run(ConstantPool& pool, StandIn& stand_in) {
    DGN_TRY(progress_(cat("Measuring ranges for ", target_.name), 0));
    if (target_.has_half) DGN_TRY(ranges::give_examples_to_branches(model_, target_, runner_));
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
    cases_.resize(method_count());
    for (int i = 0; i < method_count(); ++i) {
      DGN_TRY(ranges_[i].try_probes(decisions_.placement[i]));
      DGN_TRY(choose_cases(i));
    }
    while (true) {
      DGN_TRY(enforce_no_fallback());
      if (options_.fallback) DGN_TRY(move_slivers());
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
  Tracer tracer_of(int method) const { return {model_, model_.methods[method], target_, runner_}; }
  Checker checker(int method) const {
    return {tracer_of(method), cases_[method], decisions_.placement[method], options_.fallback};
  }
  std::string why_unchecked(int method) const {
    return options_.check == CheckLevel::kNone ? "it was compiled with check=False" : model_.methods[method].unchecked;
  }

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
        assignment.refuse(i,
                          "it decides which results there are, which needs fp32 and a shape that depends on the data");
    }
    return assignment;
  }

  Status choose_cases(int index) {
    const Method& method = model_.methods[index];
    const Tracer tracer = tracer_of(index);
    std::vector<Case>& cases = cases_[index];
    std::vector<Tensors> calibrated;
    if (quantizer_.measures() && !method.recipe.is_stage()) {
      DGN_LET(calibrated, quantizer_.inputs_to_check(index));
    }
    if (!why_unchecked(index).empty()) return {};
    DGN_TRY(progress_(cat("Checking ", target_.name), 0));
    if (method.recipe.is_stage()) {
      DGN_LET(cases, stage_cases(tracer));
      return {};
    }
    if (quantizer_.measures()) DGN_TRY(check_unquantized(tracer));
    // A quantized graph is accurate only on inputs like the calibration set's, and is compared with the same graph in
    // fp32.
    const bool is_quantized = method.graph.is_quantized();
    DGN_LET(cases, is_quantized ? traced_cases(tracer, calibrated) : std::vector{example_case(tracer)});
    if (!target_.accelerator || (cases.size() > 1 && method.states_written.empty())) return {};
    DGN_LET(Case following, following_case(tracer, cases.back(), !is_quantized));
    // A plain repeat can only reveal what the first call left in memory, which is worth little time.
    constexpr double kMostSecondsToRepeat = 1;
    const bool is_new = following.call.continues;
    if (is_new || checker(index).seconds_if_whole(CheckLevel::kFull) <= kMostSecondsToRepeat)
      cases.push_back(std::move(following));
    return {};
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

  Status move_slivers() {
    for (int m = 0; m < method_count() && target_.accelerator; ++m)
      keep_slivers_on_cpu(model_.methods[m].graph, target_.accelerator->cost_model().least_work,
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

  // Loading may take long, so one process tries to run the cases of all methods. If that fails, each check finds out
  // why. The probes of the `probed` plans run last. Returns whether each of those passed.
  std::vector<bool> run_ahead(Trial& trial, std::span<const int> probed) const {
    std::vector<const Method*> methods;
    std::vector<Runner::Call> calls;
    double seconds = 0;
    for (int i = 0; i < method_count(); ++i) {
      const std::optional<double> own = checker(i).seconds_if_whole(options_.check);
      if (!own || !why_unchecked(i).empty()) continue;
      for (Runner::Call& call : checker(i).calls()) {
        methods.push_back(&model_.methods[i]);
        calls.push_back(std::move(call));
      }
      seconds += *own;
    }
    for (const int plan : probed) calls.push_back({.method = 0, .probe = plan});
    const auto outputs = runner_.run_all_in_helper(trial.file, calls, seconds);
    trial.loads = outputs.ok();
    for (size_t i = 0; i < methods.size() && trial.loads; ++i) trial.results[methods[i]].push_back((*outputs)[i]);
    std::vector<bool> passed(probed.size());
    for (size_t i = 0; i < passed.size() && trial.loads; ++i)
      passed[i] = (*outputs)[methods.size() + i][0].view().get(0) != 0;
    return passed;
  }

  // Returns whether the check emulates the method, and one more call of it costs next to nothing.
  bool is_quick_to_emulate(int method) const {
    constexpr double kMostSeconds = 0.25;
    return why_unchecked(method).empty() &&
           checker(method).seconds_if_whole(options_.check).value_or(kInfinity) <= kMostSeconds;
  }

  // Makes the probes of the methods that are quick to emulate if `quick` is set, and else of the others. Returns a map
  // from each of those methods to the plan in which to try its probe.
  Result<std::map<int, int>> add_probes(schema::Variant& variant, bool quick) const {
    std::map<int, int> plans;
    const std::vector<bool> chosen = methods_to_probe(model_, decisions_.placement);
    for (int i = 0; i < method_count(); ++i) {
      if (!chosen[i] || is_quick_to_emulate(i) != quick) continue;
      DGN_LET(variant.plans[i].probe, make_probe(tracer_of(i), decisions_.placement[i], variant.plans[i]));
      if (variant.plans[i].probe.steps > 0) plans[i] = share_probe(variant, i);
    }
    return plans;
  }

  // Runs all cases and the probes of `plans` ahead of the checks. A probe that fails on the emulator would reject a
  // correct device, so it is dropped.
  void try_with_probes(Trial& trial, const std::map<int, int>& plans, schema::Variant& variant) const {
    std::vector<int> probed;
    for (const auto& [method, plan] : plans) probed.push_back(plan);
    const std::vector<bool> passed = run_ahead(trial, probed);
    for (size_t i = 0; const auto& [method, plan] : plans) {
      if (passed[i++]) continue;
      variant.plans[method].probe = {};
      share_probe(variant, method);
    }
  }

  // Returns the most bytes of stand-in that a quick check loads. The check runs every graph of a method in one process,
  // and each graph is then compiled with its own copy of the weights.
  int64_t most_stand_in_bytes() const {
    int64_t graphs = 1;
    for (const Method& method : model_.methods)
      graphs = std::max<int64_t>(graphs, std::ranges::count(model_.methods, method.signature, &Method::signature));
    const BackendCompiler& compiler = target_.first_choice();
    return std::min(compiler.most_stand_in_bytes(), compiler.weight_limits().compiled_bytes / graphs);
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
    DGN_LET(const auto probed, add_probes(variant, true));
    ConstantPool here = pool;
    schema::Variant runnable = with_stand_in(variant, stand_in, here);
    const bool too_large = options_.check != CheckLevel::kFull && here.bytes() - pool.bytes() > most_stand_in_bytes();
    Trial trial{assemble_file(model_, {std::move(runnable)}, std::move(here)), too_large};
    if (target_.accelerator && (method_count() > 1 || !probed.empty()) && !too_large)
      try_with_probes(trial, probed, variant);
    for (int i = 0; i < method_count(); ++i) {
      const std::string why = why_unchecked(i);
      if (!why.empty()) {
        // Even an unchecked file is loaded once, so that a successful compile always gives a file that loads.
        if (!too_large && !std::exchange(trial.loads, true)) {
          DGN_TRY(target_.accelerator ? runner_.run_in_helper(trial.file, Runner::kLoadOnly, {}, 0)
                                      : runner_.run_here(trial.file, Runner::kLoadOnly, {}));
        }
        variant.plans[i].check.unchecked = cat("Every result: ", why, ".");
        continue;
      }
      DGN_LET(const Checker::Report report, checker(i).check(trial, options_.check));
      if (const auto* diagnosis = std::get_if<Diagnosis>(&report)) {
        act_on(i, *diagnosis);
        return std::nullopt;
      }
      variant.plans[i].check = std::get<schema::Check>(report);
      DGN_LET(const bool falls_short, quantizer_.allow_for(i, variant.plans[i].check, decisions_.precision));
      if (falls_short) return std::nullopt;
    }
    DGN_TRY(add_probes(variant, false));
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
  // By method.
  std::vector<ranges::RangePlanner> ranges_;
  std::vector<std::vector<Case>> cases_;
};

}  // namespace

Result<schema::Variant> compile_variant(Model model, const Target& target, const CompileOptions& options,
                                        const Runner& runner, const Progress& progress, ConstantPool& pool,
                                        StandIn& stand_in) {
  return VariantCompiler(std::move(model), target, options, runner, progress).run(pool, stand_in);
}

}  // namespace dragonet
