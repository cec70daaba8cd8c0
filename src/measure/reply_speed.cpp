#include "measure/reply_speed.h"

#include <random>

#include "measure/timing.h"

namespace dragonet::measure {
namespace {

// `step(i)` computes the reply's token number i.
Result<ReplySpeed> time_steps(int64_t prompt_tokens, int64_t new_tokens, const auto& step) {
  const Stopwatch watch;
  DGN_TRY(step(0));
  const double first = watch.seconds();
  for (int64_t i = 1; i <= new_tokens; ++i) DGN_TRY(step(i));
  return ReplySpeed{first, static_cast<double>(prompt_tokens) / first,
                    static_cast<double>(new_tokens) / (watch.seconds() - first)};
}

}  // namespace

Result<ReplySpeed> time_reply(const Program& program, llm::LanguageModel& model, int64_t prompt_tokens,
                              int64_t new_tokens, Interruption* interruption) {
  DGN_REQUIRE(prompt_tokens > 0 && new_tokens > 0, "the prompt and the reply must each have at least one token");
  DGN_REQUIRE(new_tokens < model.context() - prompt_tokens, prompt_tokens, " and ", new_tokens,
              " tokens do not fit a context of ", model.context(), "; ask for fewer");
  std::minstd_rand engine;
  llm::Tokens tokens(prompt_tokens + new_tokens);
  for (llm::Token& token : tokens) token = static_cast<llm::Token>(engine() % model.vocabulary());
  const auto prefix = [&](int64_t more) { return llm::Tokens(tokens.begin(), tokens.begin() + prompt_tokens + more); };
  llm::Settings settings{{.temperature = 0, .speculate = llm::Speculation::kOff}};

  if (program.find_method("encode").ok()) {
    // A longer prompt would run the encoder again, so the model writes its own reply, with stop tokens forbidden.
    // The conversation is new because a used one would skip the encoder for a prompt that it has seen.
    DGN_LET(const auto fresh, model.conversation(std::nullopt));
    settings.min_new_tokens = INT64_MAX;
    return time_steps(prompt_tokens, new_tokens, [&](int64_t i) -> Status {
      if (i == 0) DGN_TRY(fresh->start(prefix(0), settings));
      DGN_TRY(fresh->next(interruption));
      return {};
    });
  }
  // Asking for the logits of no tokens empties the cache.
  DGN_TRY(model.logits({}, nullptr));
  // Each step extends the prompt by a random token in place of the sampled one, so no stop token ends the reply.
  settings.max_new_tokens = 1;
  return time_steps(prompt_tokens, new_tokens, [&](int64_t i) -> Status {
    DGN_TRY(model.start(prefix(i), settings));
    DGN_TRY(model.next(interruption));
    return {};
  });
}

}  // namespace dragonet::measure
