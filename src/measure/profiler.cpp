#include "measure/profiler.h"

#include <map>

#include "base/record.h"
#include "generate/language_model.h"
#include "measure/facts.h"
#include "measure/timing.h"

namespace dragonet::measure {
namespace {

constexpr int64_t kProfiledRuns = 10;

// One step, or the total of `count` steps.
struct Timing {
  std::string name;
  double seconds = 0, flops = 0, bytes = 0;
  int64_t count = 0;
  std::string module, kernel;
};

Tree::List timing_rows(const std::vector<Timing>& timings) {
  Tree::List rows;
  for (const Timing& timing : timings) {
    const auto billions_per_second = [&](double amount) {
      return timing.seconds > 0 ? amount / timing.seconds / 1e9 : 0;
    };
    rows.emplace_back(Tree::Map{{"name", timing.name},
                                {"seconds", timing.seconds},
                                {"flops", timing.flops},
                                {"bytes", timing.bytes},
                                {"count", timing.count},
                                {"module", timing.module},
                                {"kernel", timing.kernel},
                                {"gflops_per_second", billions_per_second(timing.flops)},
                                {"gigabytes_per_second", billions_per_second(timing.bytes)}});
  }
  return rows;
}

std::vector<Timing> median_steps(const ProfiledRuns& runs) {
  std::vector<Timing> steps;
  if (runs.empty()) return steps;
  for (const Profile::Event& event : runs.back()) {
    std::vector<double> times;
    for (const auto& run : runs) {
      // A loop may iterate more often in one run than in another, so only runs as long as the last one count.
      if (run.size() == runs.back().size()) times.push_back(run[steps.size()].seconds);
    }
    steps.push_back(
        {event.op, quantile(times, 0.5), 2 * event.multiply_adds, event.bytes, 1, event.module, event.kernel});
  }
  return steps;
}

Tree::List totals_by(const std::vector<Timing>& steps, const auto& name_of) {
  std::vector<Timing> totals;
  std::map<std::string, size_t> places;
  for (const Timing& step : steps) {
    const auto [entry, is_new] = places.emplace(name_of(step), totals.size());
    Timing& total = is_new ? totals.emplace_back(Timing{entry->first}) : totals[entry->second];
    total.seconds += step.seconds;
    total.flops += step.flops;
    total.bytes += step.bytes;
    ++total.count;
  }
  std::ranges::stable_sort(totals, std::greater(), &Timing::seconds);
  return timing_rows(totals);
}

std::string operator_and_kernel(const Timing& step) {
  return step.kernel.empty() || step.kernel == step.name ? step.name : cat(step.name, " (", step.kernel, ")");
}

std::string module_at_depth(const std::string& module, int64_t depth) {
  size_t length = 0;
  for (int64_t parts = 1; length < module.size(); ++length) {
    parts += module[length] == '.' ? 1 : 0;
    if (parts > depth) break;
  }
  return length > 0 ? module.substr(0, length) : "(model)";
}

}  // namespace

Tree::Map summarize_profile(const ProfiledRuns& runs, int64_t depth) {
  const std::vector<Timing> steps = median_steps(runs);
  double seconds = 0;
  for (const Timing& step : steps) seconds += step.seconds;
  return {{"seconds", seconds},
          {"operators", totals_by(steps, operator_and_kernel)},
          {"modules", totals_by(steps, [&](const Timing& step) { return module_at_depth(step.module, depth); })},
          {"steps", timing_rows(steps)}};
}

Result<int> method_to_profile(const Program& program) {
  if (is_speech_model(program)) return program.find_method("encode");
  if (llm::summarize(program).context > 0) return program.find_method("layers");
  return 0;
}

Result<Tree::Map> profile_call(const std::shared_ptr<const Program>& program, const Call& call, int64_t runs,
                               int64_t depth, Interruption* interruption) {
  DGN_REQUIRE(runs >= 0, "runs must be 1 or more, not ", runs);
  const Program& timed = program->current();
  if (runs == 0) runs = timed.emulated() ? 1 : kProfiledRuns;
  DGN_LET(const auto session, Session::create(program));
  // The first run warms the caches. The emulator is too slow for that to matter.
  if (!timed.emulated()) DGN_TRY(session->run(call.method, call.inputs, {.interruption = interruption}));
  ProfiledRuns events;
  while (std::ssize(events) < runs) {
    session->reset();
    DGN_TRY(session->run(call.method, call.inputs, {.profiling = Profiling::kDetailed, .interruption = interruption}));
    events.push_back(session->profile());
  }
  Tree::Map report = variant_facts(timed);
  append(report, {{"method", program->methods()[call.method].name}, {"made_up_inputs", call.is_made_up}});
  append(report, summarize_profile(events, depth));
  append(report, {{"warnings", timing_warnings(timed, session.get())}, {"runs", to_tree(events)}});
  return report;
}

}  // namespace dragonet::measure
