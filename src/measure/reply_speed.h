#pragma once

#include "generate/language_model.h"

namespace dragonet::measure {

struct ReplySpeed {
  double first_token_seconds = 0, prefill_tokens_per_second = 0, decode_tokens_per_second = 0;

  void fields(auto& field) {
    field("first_token_seconds", first_token_seconds);
    field("prefill_tokens_per_second", prefill_tokens_per_second);
    field("decode_tokens_per_second", decode_tokens_per_second);
  }
};

// Times one greedy reply to a prompt of random tokens, from an empty cache. `new_tokens` more follow the first token.
// It never speculates, since the speed would then depend on what the model happens to write. `model` is `program`'s.
Result<ReplySpeed> time_reply(const Program& program, llm::LanguageModel& model, int64_t prompt_tokens,
                              int64_t new_tokens, Interruption* interruption = nullptr);

}  // namespace dragonet::measure
