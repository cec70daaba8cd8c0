#if defined(DRAGONET_LLM)

#include "c_api/llm_api.h"
#include "dialogue/dialogue.h"
#include "text/printable.h"

using namespace dragonet;
using namespace dragonet::c_api;

struct dragonet_dialogue {  // NOLINT(readability-identifier-naming): the C API's name.
  dialogue::Dialogue talk;
  std::string last_reply;
};

namespace {

struct CallbackDisplay final : dialogue::Display {
  CallbackDisplay(dragonet_piece_callback on_piece, dragonet_cancel_callback on_step, void* callers_state)
      : callback(on_piece), cancels(on_step), state(callers_state) {}

  bool is_requested(bool /*is_last*/) override { return cancels != nullptr && cancels(state) != 0; }
  bool show(llm::PieceKind kind, const std::string& text) override {
    return callback(state, static_cast<dragonet_piece_kind>(kind), text.c_str(), text.size()) == 0;
  }

  dragonet_piece_callback callback;
  dragonet_cancel_callback cancels;
  void* state;
};

}  // namespace

dragonet_status dragonet_dialogue_create(const char* opening, dragonet_dialogue** dialogue) {
  return report([&]() -> Status {
    DGN_REQUIRE(dialogue != nullptr, "dialogue is null");
    *dialogue = nullptr;
    DGN_LET(const auto parsed, record_argument<dialogue::Opening>(opening, "opening"));
    DGN_LET(auto talk, dialogue::Dialogue::create(parsed));
    *dialogue = new dragonet_dialogue{std::move(talk)};
    return {};
  });
}

void dragonet_dialogue_free(dragonet_dialogue* dialogue) { delete dialogue; }

dragonet_status dragonet_dialogue_ask(dragonet_dialogue* dialogue, const char* text, const dragonet_frame* photos,
                                      size_t photo_count) {
  return report([&]() -> Status {
    DGN_REQUIRE(dialogue != nullptr && text != nullptr, "dialogue or text is null");
    DGN_LET(const auto frames, frames_of(photos, photo_count));
    DGN_TRY(dialogue->talk.attach(frames));
    return dialogue->talk.ask(text);
  });
}

dragonet_status dragonet_dialogue_add_tool_result(dragonet_dialogue* dialogue, const char* name, const char* result) {
  return report([&]() -> Status {
    DGN_REQUIRE(dialogue != nullptr && name != nullptr && result != nullptr, "dialogue, name or result is null");
    dialogue->talk.add_tool_result(name, result);
    return {};
  });
}

dragonet_status dragonet_dialogue_reply(dragonet_dialogue* dialogue, dragonet_llm* llm, const char* options,
                                        dragonet_piece_callback callback, dragonet_cancel_callback cancels, void* state,
                                        const char** json) {
  return report([&]() -> Status {
    DGN_REQUIRE(dialogue != nullptr && llm != nullptr && callback != nullptr, "dialogue, llm or callback is null");
    DGN_LET(const auto parsed, record_argument<dialogue::ReplyOptions>(options, "options"));
    CallbackDisplay display(callback, cancels, state);
    const auto turn = turn_of(*llm);
    DGN_LET(const Tree reply, dialogue->talk.reply({*llm->program.program, *llm->model}, parsed, display));
    dialogue->last_reply = to_json(reply);
    if (json != nullptr) *json = dialogue->last_reply.c_str();
    return {};
  });
}

double dragonet_dialogue_get_tokens_per_second(const dragonet_dialogue* dialogue) {
  return dialogue != nullptr ? dialogue->talk.tokens_per_second() : 0;
}

dragonet_status dragonet_printable(const char* text, size_t bytes, char* escaped, size_t capacity,
                                   size_t* escaped_bytes) {
  return report([&]() -> Status {
    DGN_REQUIRE(text != nullptr || bytes == 0, "text is null");
    return give(Result<std::string>(printable({text, bytes})), escaped, capacity, escaped_bytes);
  });
}

#endif
