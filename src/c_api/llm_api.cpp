#if defined(DRAGONET_LLM)

#include "c_api/llm_api.h"

using namespace dragonet;
using namespace dragonet::c_api;

namespace {

struct PlainText {
  std::string text;
  bool add_special_tokens = true;

  void fields(auto& field) {
    field("text", text);
    field("add_special_tokens", add_special_tokens);
  }
};

Result<llm::Tokens> tokens_of(const llm::LanguageModel& model, const Tree& prompt, llm::Frames frames) {
  PlainText plain;
  llm::Chat chat;
  const bool is_plain = prompt.find("text") != nullptr;
  const Status status = is_plain ? from_tree(prompt, plain) : from_tree(prompt, chat);
  DGN_REQUIRE(status.ok(), "prompt: ", status.error().message());
  DGN_REQUIRE(!is_plain || frames.empty(), "photos go with messages, and not with a plain text");
  return is_plain ? model.tokenizer().encode(plain.text, plain.add_special_tokens) : model.chat_prompt(chat, frames);
}

struct Listener final : Interruption {
  Listener(dragonet_text_callback on_text, dragonet_piece_callback on_piece, dragonet_cancel_callback on_step,
           void* own)
      : hears_text(on_text), hears_piece(on_piece), cancels(on_step), state(own) {}
  bool is_requested(bool /*is_last*/) override { return cancels(state) != 0; }

  // Passes one token's pieces to the callback, and returns whether the callback wants the reply to end.
  bool ends_at(llm::ReplyPieces pieces) const {
    if (pieces.empty()) pieces.emplace_back();
    std::string text;
    for (const llm::ReplyPiece& piece : pieces) {
      text += piece.text;
      const auto kind = static_cast<dragonet_piece_kind>(piece.kind);
      if (hears_piece != nullptr && hears_piece(state, kind, piece.text.c_str(), piece.text.size()) != 0) return true;
    }
    return hears_text != nullptr && hears_text(state, text.c_str(), text.size()) != 0;
  }

  dragonet_text_callback hears_text;
  dragonet_piece_callback hears_piece;
  dragonet_cancel_callback cancels;
  void* state;
};

Result<llm::Settings> json_settings(const dragonet_llm* llm, const char* settings) {
  DGN_REQUIRE(llm != nullptr, "llm is null");
  DGN_LET(const Tree given, json_argument(settings != nullptr ? settings : "{}", "settings"));
  return llm->model->settings(given);
}

Status give_json(dragonet_llm* llm, Tree (llm::LanguageModel::*read)() const, char* json, size_t capacity,
                 size_t* bytes) {
  DGN_REQUIRE(llm != nullptr, "llm is null");
  const auto turn = turn_of(*llm);
  return give(Result<std::string>(to_json((*llm->model.*read)())), json, capacity, bytes);
}

// Writes a reply to `chat`, or to the tokens in `prompt` if `chat` is null.
Status write_reply(dragonet_llm* llm, const int32_t* prompt, size_t count, llm::Chat* chat,
                   const llm::Settings& settings, Listener listener, dragonet_reply_info* info,
                   llm::Frames frames = {}) {
  DGN_REQUIRE(llm != nullptr && (prompt != nullptr || count == 0) &&
                  (listener.hears_text != nullptr || listener.hears_piece != nullptr),
              "llm, prompt or callback is null");
  if (info != nullptr) DGN_TRY(expect_struct(info, "info", offsetof(dragonet_reply_info, passes)));
  const auto turn = turn_of(*llm);
  llm::LanguageModel& model = *llm->model;
  DGN_TRY(chat != nullptr ? model.start_chat(std::move(*chat), settings, frames)
                          : model.start({prompt, prompt + count}, settings));
  const llm::Report& own = model.report();
  while (true) {
    auto pieces = model.next(listener.cancels != nullptr && model.may_read_prompt() ? &listener : nullptr);
    if (pieces.ok() ? !*pieces : pieces.error().code() == ErrorCode::kCancelled) break;
    DGN_TRY(pieces);
    if (listener.ends_at(std::move(**pieces))) model.cancel();
  }
  if (info == nullptr) return {};
  const dragonet_reply_info whole{info->struct_size,
                                  own.prompt_tokens,
                                  own.reused_tokens,
                                  own.new_tokens,
                                  static_cast<int32_t>(own.stop_reason),
                                  0,
                                  own.passes,
                                  own.dropped_messages};
  // A caller that was built with an earlier header has a shorter struct.
  std::memcpy(info, &whole, std::min(whole.struct_size, sizeof whole));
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
    *llm = new dragonet_llm{std::move(model), *program};
    return {};
  });
}

void dragonet_llm_free(dragonet_llm* llm) { delete llm; }

const dragonet_program* dragonet_llm_get_program(const dragonet_llm* llm) {
  return llm != nullptr ? &llm->program : nullptr;
}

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
    Tree::List own;
    for (size_t i = 0; i < message_count; ++i) {
      DGN_TRY(expect_struct(messages, "a message"));
      const dragonet_message& message = item(messages, i);
      DGN_REQUIRE(message.role != nullptr && message.content != nullptr, "a message's role or content is null");
      own.emplace_back(Tree::Map{{"role", message.role}, {"content", message.content}});
    }
    return give(llm->model->chat_prompt({std::move(own)}), tokens, capacity, count);
  });
}

dragonet_status dragonet_llm_tokenize_json(const dragonet_llm* llm, const char* prompt, int32_t* tokens,
                                           size_t capacity, size_t* count) {
  return dragonet_llm_tokenize_with_photos(llm, prompt, nullptr, 0, tokens, capacity, count);
}

dragonet_status dragonet_llm_tokenize_with_photos(const dragonet_llm* llm, const char* prompt,
                                                  const dragonet_frame* photos, size_t photo_count, int32_t* tokens,
                                                  size_t capacity, size_t* count) {
  return report([&]() -> Status {
    DGN_REQUIRE(llm != nullptr && prompt != nullptr, "llm or prompt is null");
    DGN_LET(const Tree given, json_argument(prompt, "prompt"));
    DGN_LET(const auto frames, frames_of(photos, photo_count));
    return give(tokens_of(*llm->model, given, frames), tokens, capacity, count);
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
    DGN_LET(const dragonet_sampling given, with_defaults(sampling, offsetof(dragonet_sampling, speculate)));
    DGN_REQUIRE(given.speculate >= DRAGONET_SPECULATE_AUTO && given.speculate <= DRAGONET_SPECULATE_OFF,
                "speculate is not a dragonet_speculation");
    const llm::Sampling own{.repetition_penalty = given.repetition_penalty != 0 ? given.repetition_penalty : 1,
                            .temperature = given.temperature,
                            .top_k = given.top_k,
                            .top_p = given.top_p != 0 ? given.top_p : 1,
                            .seed = given.seed,
                            .speculate = static_cast<llm::Speculation>(given.speculate)};
    return write_reply(llm, prompt, count, nullptr, {own, given.max_new_tokens != 0 ? given.max_new_tokens : INT64_MAX},
                       {callback, nullptr, nullptr, state}, info);
  });
}

dragonet_status dragonet_llm_generate_json(dragonet_llm* llm, const int32_t* prompt, size_t count, const char* settings,
                                           dragonet_text_callback callback, dragonet_cancel_callback cancels,
                                           void* state, dragonet_reply_info* info) {
  return report([&]() -> Status {
    DGN_LET(const llm::Settings own, json_settings(llm, settings));
    return write_reply(llm, prompt, count, nullptr, own, {callback, nullptr, cancels, state}, info);
  });
}

dragonet_status dragonet_llm_chat(dragonet_llm* llm, const char* chat, const char* settings,
                                  dragonet_piece_callback callback, dragonet_cancel_callback cancels, void* state,
                                  dragonet_reply_info* info) {
  return dragonet_llm_chat_with_photos(llm, chat, nullptr, 0, settings, callback, cancels, state, info);
}

dragonet_status dragonet_llm_chat_with_photos(dragonet_llm* llm, const char* chat, const dragonet_frame* photos,
                                              size_t photo_count, const char* settings,
                                              dragonet_piece_callback callback, dragonet_cancel_callback cancels,
                                              void* state, dragonet_reply_info* info) {
  return report([&]() -> Status {
    DGN_REQUIRE(chat != nullptr, "chat is null");
    DGN_LET(const llm::Settings own, json_settings(llm, settings));
    DGN_LET(llm::Chat parsed, record_argument<llm::Chat>(chat, "chat"));
    DGN_LET(const auto frames, frames_of(photos, photo_count));
    return write_reply(llm, nullptr, 0, &parsed, own, {nullptr, callback, cancels, state}, info, frames);
  });
}

dragonet_status dragonet_llm_conversation(const dragonet_llm* llm, const char* path, dragonet_llm** conversation) {
  return report([&]() -> Status {
    DGN_REQUIRE(llm != nullptr && conversation != nullptr, "llm or conversation is null");
    *conversation = nullptr;
    DGN_LET(auto model, llm->model->conversation(path != nullptr ? std::optional<std::string>(path) : std::nullopt));
    *conversation = new dragonet_llm{std::move(model), llm->program};
    return {};
  });
}

dragonet_status dragonet_llm_save(dragonet_llm* llm, const char* path) {
  return report([&]() -> Status {
    DGN_REQUIRE(llm != nullptr && path != nullptr, "llm or path is null");
    const auto turn = turn_of(*llm);
    return llm->model->save(path);
  });
}

dragonet_status dragonet_llm_last_reply(dragonet_llm* llm, char* json, size_t capacity, size_t* bytes) {
  return report([&] { return give_json(llm, &llm::LanguageModel::last_reply, json, capacity, bytes); });
}

dragonet_status dragonet_llm_messages(dragonet_llm* llm, char* json, size_t capacity, size_t* bytes) {
  return report([&] { return give_json(llm, &llm::LanguageModel::messages, json, capacity, bytes); });
}

#endif
