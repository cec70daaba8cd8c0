#include "measure/bench.h"

#include "base/record.h"
#include "measure/facts.h"
#include "measure/reply_speed.h"

namespace dragonet::measure {
namespace {

constexpr int64_t kLeastRuns = 3;
constexpr double kDefaultSeconds = 3;

struct ReplyDefaults {
  int64_t prompt_tokens, new_tokens, runs;
};
// The emulator takes seconds for each token, so it gets little work.
constexpr ReplyDefaults kOnHardware{256, 64, 3}, kOnEmulator{32, 2, 1};

int64_t or_default(int64_t given, int64_t usual) { return given != 0 ? given : usual; }

}  // namespace

Status Bench::open(std::shared_ptr<const Program> program, int threads) {
  DGN_REQUIRE(program_ == nullptr, "a benchmark measures one program once; create another");
  DGN_REQUIRE(options_.runs >= 0, "runs must be 1 or more, not ", options_.runs);
  DGN_REQUIRE(options_.seconds >= 0 && std::isfinite(options_.seconds), "seconds must be above 0, not ",
              options_.seconds);
  const bool is_speech = is_speech_model(*program);
  if (options_.method.empty() && !is_speech && llm::summarize(*program).context > 0) {
    DGN_LET(model_, llm::LanguageModel::create(program));
  } else {
    DGN_REQUIRE(options_.prompt_tokens == 0 && options_.new_tokens == 0,
                "--prompt-tokens and --new-tokens are for a language model's whole reply; leave them out");
    if (!options_.method.empty() || is_speech) {
      DGN_LET(method_, program->find_method(options_.method.empty() ? "encode" : options_.method));
    }
    DGN_REQUIRE(!program->methods().empty(), "the program has no method");
    DGN_LET(session_, Session::create(program));
  }
  load_seconds_ = since_start_.seconds();
  memory_.sample();
  program_ = std::move(program);
  threads_ = threads;
  return {};
}

Result<int> Bench::method_for_inputs() const {
  DGN_REQUIRE(model_ == nullptr, "a language model is timed on made-up tokens; give --prompt-tokens, not files");
  return method_;
}

Result<Tree::Map> Bench::run(const Call* call, Interruption* interruption) {
  DGN_REQUIRE(program_ != nullptr, "the benchmark has no program");
  const Program& timed = program_->current();
  Tree::Map measured, seconds = {{"load", load_seconds_}};
  if (call != nullptr) {
    DGN_TRY(method_for_inputs());
    DGN_TRY(time_method(*call, interruption, measured, seconds));
  } else if (model_ != nullptr) {
    DGN_TRY(time_replies(interruption, measured));
  } else {
    DGN_LET(const Call made_up, Call::made_up(*program_, method_));
    DGN_TRY(time_method(made_up, interruption, measured, seconds));
  }
  Tree::List warnings = timing_warnings(timed, session_.get());
  if (options_.method.empty() && is_speech_model(timed)) {
    warnings.emplace_back(
        "These times are those of the speech model's encoder on one window. The decoder's time depends on what is "
        "said, so time `transcribe` on a recording for that.");
  }
  Tree::Map report = variant_facts(timed);
  append(report, {{"threads", threads_}, {"instruction_set", instruction_set()}});
  append(report, measured);
  append(report, {{"seconds", seconds}, {"peak_bytes", memory_.peak()}, {"memory_bytes", memory_bytes_}});
  append(report, placement_facts(timed));
  report.push_back({"warnings", warnings});
  return report;
}

Status Bench::time_method(const Call& call, Interruption* interruption, Tree::Map& report, Tree::Map& seconds) {
  const auto timed_run = [&]() -> Result<double> {
    // Resetting makes each run do the same work, and keeps a cache from filling up.
    session_->reset();
    const Stopwatch watch;
    DGN_TRY(session_->run(call.method, call.inputs, {.interruption = interruption}));
    return watch.seconds();
  };
  DGN_LET(const double first, timed_run());
  const int64_t runs = or_default(options_.runs, kLeastRuns);
  const double duration = options_.runs != 0 ? 0 : options_.seconds != 0 ? options_.seconds : kDefaultSeconds;
  std::vector<double> times;
  for (const Stopwatch all; std::ssize(times) < runs || all.seconds() < duration;) {
    DGN_LET(times.emplace_back(), timed_run());
  }
  memory_bytes_ = memory_.sample();
  append(report, {{"method", program_->methods()[call.method].name},
                  {"runs", std::ssize(times)},
                  {"made_up_inputs", call.is_made_up}});
  append(seconds, {{"first_run", first},
                   {"median", quantile(times, 0.5)},
                   {"p90", quantile(times, 0.9)},
                   {"p99", quantile(times, 0.99)},
                   {"slowest", quantile(times, 1)}});
  return {};
}

Status Bench::time_replies(Interruption* interruption, Tree::Map& report) {
  const bool is_emulated = program_->current().emulated();
  const ReplyDefaults& usual = is_emulated ? kOnEmulator : kOnHardware;
  const int64_t context = model_->context();
  const int64_t prompt = or_default(options_.prompt_tokens, std::clamp<int64_t>(context / 2, 1, usual.prompt_tokens));
  DGN_REQUIRE(prompt > 0, "prompt_tokens must be 1 or more, not ", prompt);
  const int64_t more = or_default(options_.new_tokens, std::clamp<int64_t>(context - prompt - 1, 1, usual.new_tokens));
  const int64_t runs = or_default(options_.runs, usual.runs);
  // The first reply pages the weights in, so it does not count. The emulator is too slow for that to matter.
  if (!is_emulated) DGN_TRY(time_reply(*program_, *model_, prompt, more, interruption));
  std::vector<double> firsts, decodes;
  while (std::ssize(firsts) < runs) {
    DGN_LET(const ReplySpeed speed, time_reply(*program_, *model_, prompt, more, interruption));
    firsts.push_back(speed.first_token_seconds);
    decodes.push_back(speed.decode_tokens_per_second);
  }
  memory_bytes_ = memory_.sample();
  const double first = quantile(firsts, 0.5);
  const ReplySpeed medians{first, static_cast<double>(prompt) / first, quantile(decodes, 0.5)};
  append(report, {{"runs", runs}, {"prompt_tokens", prompt}, {"new_tokens", more}});
  append(report, *to_tree(medians).as<Tree::Map>());
  return {};
}

}  // namespace dragonet::measure
