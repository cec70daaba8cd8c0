#include <cstdlib>
#include <fstream>

#include "commands.h"
#include "generate/language_model.h"

namespace dragonet::runner {
namespace {

// Linux's count of this process's resident bytes, or 0.
int64_t memory(std::string_view field) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field)) return std::strtoll(line.c_str() + field.size(), nullptr, 10) * 1024;
  }
  return 0;
}

void add_time(Report& report, Tree::Map& times, const char* key, const char* name, double seconds) {
  times.push_back({key, seconds});
  report.row(name, cat(fixed(seconds * 1000, 2), " ms"));
}

Status time_method(Session& session, const Arguments& arguments, Report& report, Tree::Map& times) {
  constexpr int64_t kLeastRuns = 3;
  DGN_REQUIRE(!arguments.has("--prompt-tokens") && !arguments.has("--new-tokens"),
              "--prompt-tokens and --new-tokens are for a language model");
  DGN_LET(const Call call, Call::of(session.program(), arguments, true));
  DGN_LET(const int64_t runs, arguments.integer("--runs", kLeastRuns));
  DGN_LET(const double duration, arguments.real("--seconds", arguments.has("--runs") ? 0 : 3));
  const auto timed_run = [&]() -> Result<double> {
    // Each run then does the same work, and a cache never fills.
    session.reset();
    const Stopwatch watch;
    DGN_TRY(session.run(call.method, call.inputs));
    return watch.seconds();
  };
  DGN_LET(const double first, timed_run());
  std::vector<double> later;
  for (const Stopwatch all; std::ssize(later) < runs || all.seconds() < duration;) {
    DGN_LET(later.emplace_back(), timed_run());
  }
  report.add("runs", std::ssize(later));
  call.describe(report);
  if (const std::string reason = session.fallback_reason(); !reason.empty())
    warn(cat("these times include a run on the CPU, as ", reason));
  add_time(report, times, "first_run", "first run", first);
  add_time(report, times, "median", "median", quantile(later, 0.5));
  add_time(report, times, "p90", "90th percentile", quantile(later, 0.9));
  add_time(report, times, "p99", "99th percentile", quantile(later, 0.99));
  add_time(report, times, "slowest", "slowest", quantile(later, 1));
  return {};
}

// The seconds to the first token, and those of the rest. Each is replaced with a made-up one, so that none stops it.
Result<std::pair<double, double>> time_reply(llm::LanguageModel& model, int64_t prompt, int64_t more) {
  std::minstd_rand engine;
  llm::Tokens tokens;
  DGN_TRY(model.logits({}, nullptr));
  const Stopwatch watch;
  double first = 0;
  while (std::ssize(tokens) < prompt + more) {
    tokens.push_back(static_cast<llm::Token>(engine() % model.vocabulary()));
    if (std::ssize(tokens) < prompt) continue;
    DGN_TRY(model.start(tokens, {{.temperature = 0}, 1}));
    DGN_TRY(model.next());
    if (std::ssize(tokens) == prompt) first = watch.seconds();
  }
  return std::pair(first, watch.seconds() - first);
}

Status time_model(llm::LanguageModel& model, const Arguments& arguments, Report& report) {
  DGN_REQUIRE(arguments.positionals().size() == 1,
              "a language model is timed on made-up tokens; give --prompt-tokens, not files");
  const int64_t context = model.context();
  DGN_LET(const int64_t prompt, arguments.integer("--prompt-tokens", std::clamp<int64_t>(context / 2, 1, 256)));
  DGN_LET(const int64_t more, arguments.integer("--new-tokens", std::clamp<int64_t>(context - prompt - 1, 1, 64)));
  DGN_LET(const int64_t runs, arguments.integer("--runs", 3));
  DGN_REQUIRE(more < context - prompt, prompt, " and ", more, " tokens do not fit a context of ", context,
              "; ask for fewer");
  // The first reads the weights from the disk.
  DGN_TRY(time_reply(model, prompt, 1));
  std::vector<double> firsts, rests;
  while (std::ssize(firsts) < runs) {
    DGN_LET(std::tie(firsts.emplace_back(), rests.emplace_back()), time_reply(model, prompt, more));
  }
  const double first = quantile(firsts, 0.5);
  const double prefill = static_cast<double>(prompt) / first;
  const double decode = static_cast<double>(more) / quantile(rests, 0.5);
  report.facts.insert(report.facts.end(), {{"runs", runs},
                                           {"prompt_tokens", prompt},
                                           {"new_tokens", more},
                                           {"first_token_seconds", first},
                                           {"prefill_tokens_per_second", prefill},
                                           {"decode_tokens_per_second", decode}});
  report.row("time to first token", cat(fixed(first * 1000, 1), " ms"));
  report.row(cat("prefill, ", prompt, " tokens"), cat(fixed(prefill, 1), " tokens/s"));
  report.row(cat("decode, ", more, " tokens"), cat(fixed(decode, 1), " tokens/s"));
  return {};
}

}  // namespace

Result<Report> bench(const Arguments& arguments) {
  const int64_t before = memory("VmRSS:");
  const Stopwatch loading;
  DGN_LET(const auto program, load_program(arguments));
  DGN_LET(const BackendSettings settings, settings_of(arguments));
  Report report = report_on(*program, program->variant().target);
  report.add("threads", int64_t{settings.threads});
  report.add("instruction_set", instruction_set());
  report.text += cat("On ", program->variant().target, ", with ", instruction_set(),
                     " kernels; threads: ", settings.threads, "\n");
  Tree::Map times;
  if (llm::summarize(*program).context > 0 && !arguments.has("--method")) {
    DGN_LET(const auto model, llm::LanguageModel::create(program));
    add_time(report, times, "load", "load", loading.seconds());
    DGN_TRY(time_model(*model, arguments, report));
  } else {
    DGN_LET(const auto session, Session::create(program));
    add_time(report, times, "load", "load", loading.seconds());
    DGN_TRY(time_method(*session, arguments, report, times));
  }
  if (const Program& now = program->current(); &now != program.get())
    warn(cat("these times include runs on ", now.variant().target, ", which took over"));
  const int64_t peak = std::max<int64_t>(memory("VmHWM:") - before, 0);
  report.add("seconds", times);
  report.add("peak_bytes", peak);
  report.row("peak memory", cat(fixed(static_cast<double>(peak) / 1e6, 1), " MB"));
  return report;
}

}  // namespace dragonet::runner
