#if defined(DRAGONET_LLM)

#include "c_api/support.h"
#include "generate/language_model.h"

using namespace dragonet;
using namespace dragonet::c_api;

struct dragonet_llm {  // NOLINT(readability-identifier-naming): the C API's name.
  std::unique_ptr<llm::LanguageModel> model;
  TurnMutex mutex;
};

namespace {

template <class Items>
Status give(const Result<Items>& result, typename Items::value_type* to, size_t capacity, size_t* count) {
  DGN_REQUIRE(count != nullptr && (to != nullptr || capacity == 0), "the result has nowhere to go");
  DGN_TRY(result);
  *count = result->size();
  std::copy_n(result->begin(), std::min(capacity, *count), to);
  return {};
}

}  // namespace

dragonet_status dragonet_program_get_llm_info(const dragonet_program* program, dragonet_llm_info* info) {
  return report([&]() -> Status {
    DGN_REQUIRE(program != nullptr, "program is null");
    DGN_TRY(expect_struct(info, "info"));
    const llm::Summary own = llm::summarize(*program->program);
    *info = {info->struct_size, own.context, own.has_chat_template ? 1 : 0};
    return {};
  });
}

dragonet_status dragonet_llm_create(const dragonet_program* program, dragonet_llm** llm) {
  return report([&]() -> Status {
    DGN_REQUIRE(program != nullptr && llm != nullptr, "program or llm is null");
    *llm = nullptr;
    DGN_LET(auto model, llm::LanguageModel::create(program->program));
    *llm = new dragonet_llm{std::move(model)};
    return {};
  });
}

void dragonet_llm_free(dragonet_llm* llm) { delete llm; }

dragonet_status dragonet_llm_tokenize(const dragonet_llm* llm, const char* text, size_t bytes, int32_t* tokens,
                                      size_t capacity, size_t* count) {
  return report([&]() -> Status {
    DGN_REQUIRE(llm != nullptr && (text != nullptr || bytes == 0), "llm or text is null");
    return give(llm->model->tokenizer().encode(std::string_view(text, bytes)), tokens, capacity, count);
  });
}

dragonet_status dragonet_llm_tokenize_chat(const dragonet_llm* llm, const dragonet_message* messages,
                                           size_t message_count, int32_t* tokens, size_t capacity, size_t* count) {
  return report([&]() -> Status {
    DGN_REQUIRE(llm != nullptr, "llm is null");
    std::vector<llm::Message> own;
    for (size_t i = 0; i < message_count; ++i) {
      DGN_TRY(expect_struct(messages, "a message"));
      const dragonet_message& message = item(messages, i);
      DGN_REQUIRE(message.role != nullptr && message.content != nullptr, "a message's role or content is null");
      own.push_back({message.role, message.content});
    }
    return give(llm->model->chat_prompt(own), tokens, capacity, count);
  });
}

dragonet_status dragonet_llm_detokenize(const dragonet_llm* llm, const int32_t* tokens, size_t count, char* text,
                                        size_t capacity, size_t* bytes) {
  return report([&]() -> Status {
    DGN_REQUIRE(llm != nullptr && (tokens != nullptr || count == 0), "llm or tokens is null");
    return give(llm->model->tokenizer().decode({tokens, count}), text, capacity, bytes);
  });
}

dragonet_status dragonet_llm_generate(dragonet_llm* llm, const int32_t* prompt, size_t count,
                                      const dragonet_sampling* sampling, dragonet_text_callback callback, void* state,
                                      dragonet_reply_info* info) {
  return report([&]() -> Status {
    DGN_REQUIRE(llm != nullptr && (prompt != nullptr || count == 0) && callback != nullptr,
                "llm, prompt or callback is null");
    DGN_LET(const dragonet_sampling given, with_defaults(sampling, offsetof(dragonet_sampling, speculate)));
    DGN_REQUIRE(given.speculate >= DRAGONET_SPECULATE_AUTO && given.speculate <= DRAGONET_SPECULATE_OFF,
                "speculate is not a dragonet_speculation");
    if (info != nullptr) DGN_TRY(expect_struct(info, "info", offsetof(dragonet_reply_info, passes)));
    const std::scoped_lock lock(llm->mutex);
    llm::LanguageModel& model = *llm->model;
    if (llm->mutex.was_abandoned()) model.abandon_reply();
    DGN_TRY(
        model.start({prompt, prompt + count},
                    {given.repetition_penalty != 0 ? given.repetition_penalty : 1, given.temperature, given.top_k,
                     given.top_p != 0 ? given.top_p : 1, given.seed, static_cast<llm::Speculation>(given.speculate)},
                    given.max_new_tokens != 0 ? given.max_new_tokens : INT64_MAX));
    while (true) {
      DGN_LET(const std::optional<std::string> text, model.next());
      if (!text) break;
      if (callback(state, text->c_str(), text->size()) != 0) model.cancel();
    }
    const llm::Report& own = model.report();
    if (info == nullptr) return {};
    const dragonet_reply_info whole{info->struct_size,
                                    own.prompt_tokens,
                                    own.reused_tokens,
                                    own.new_tokens,
                                    static_cast<int32_t>(own.stop_reason),
                                    0,
                                    own.passes};
    // An earlier caller's struct is shorter.
    std::memcpy(info, &whole, std::min(whole.struct_size, sizeof whole));
    return {};
  });
}

#endif
