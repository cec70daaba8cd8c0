#if defined(DRAGONET_SPEECH)

#include <atomic>

#include "c_api/support.h"
#include "speech/transcriber.h"

using namespace dragonet;
using namespace dragonet::c_api;

struct dragonet_speech final : Interruption {  // NOLINT(readability-identifier-naming): the C API's name.
  bool is_requested(bool /*is_last*/) override { return is_stopped; }

  std::unique_lock<TurnMutex> take_turn() {
    std::unique_lock lock(mutex);
    if (mutex.was_abandoned()) transcriber->abandon_recording();
    return lock;
  }

  // Runs a push or a finish on the current recording. A stop does not count as a failure.
  Status advance(auto step) {
    const auto turn = take_turn();
    if (is_stopped) return {};
    Status status = step();
    return !status.ok() && status.error().code() == ErrorCode::kCancelled ? Status() : std::move(status);
  }

  std::unique_ptr<speech::Transcriber> transcriber;
  dragonet_program program;
  TurnMutex mutex;
  std::atomic<bool> is_stopped = false;
};

dragonet_status dragonet_speech_create(const dragonet_program* program, dragonet_speech** speech) {
  return report([&]() -> Status {
    DGN_REQUIRE(program != nullptr && speech != nullptr, "program or speech is null");
    *speech = nullptr;
    auto made = std::make_unique<dragonet_speech>();
    DGN_LET(made->transcriber, speech::Transcriber::create(program->program));
    made->program = *program;
    *speech = made.release();
    return {};
  });
}

void dragonet_speech_free(dragonet_speech* speech) { delete speech; }

const dragonet_program* dragonet_speech_get_program(const dragonet_speech* speech) {
  return speech != nullptr ? &speech->program : nullptr;
}

const char* dragonet_speech_get_language(const dragonet_speech* speech, size_t index) {
  if (speech == nullptr || index >= speech->transcriber->data().languages.size()) return nullptr;
  return speech->transcriber->data().languages[index].code.c_str();
}

dragonet_status dragonet_speech_start(dragonet_speech* speech, const dragonet_recording* recording) {
  return report([&]() -> Status {
    DGN_REQUIRE(speech != nullptr, "speech is null");
    DGN_TRY(expect_struct(recording, "recording"));
    DGN_REQUIRE(recording->task >= DRAGONET_SPEECH_DEFAULT && recording->task <= DRAGONET_SPEECH_TRANSLATE,
                "task is not a dragonet_speech_task");
    const auto turn = speech->take_turn();
    DGN_TRY(speech->transcriber->start({recording->sample_rate, recording->channels != 0 ? recording->channels : 1,
                                        recording->language != nullptr ? recording->language : "",
                                        static_cast<speech::Task>(recording->task)}));
    speech->is_stopped = false;
    return {};
  });
}

dragonet_status dragonet_speech_push(dragonet_speech* speech, const void* samples, dragonet_dtype dtype, size_t count) {
  return report([&]() -> Status {
    DGN_REQUIRE(speech != nullptr && (samples != nullptr || count == 0), "speech or samples is null");
    DGN_REQUIRE(dtype >= 0 && dtype < std::ssize(kDTypeNames), "dtype is not a dragonet_dtype");
    const TensorView view{{static_cast<DType>(dtype), {static_cast<int64_t>(count)}},
                          static_cast<std::byte*>(const_cast<void*>(samples))};
    DGN_TRY(view.type.validate());
    DGN_REQUIRE(reinterpret_cast<uintptr_t>(samples) % size_of(view.type.dtype) == 0,
                "the samples' address is not a multiple of their size");
    return speech->advance([&] { return speech->transcriber->push(view, speech); });
  });
}

dragonet_status dragonet_speech_finish(dragonet_speech* speech) {
  return report([&]() -> Status {
    DGN_REQUIRE(speech != nullptr, "speech is null");
    return speech->advance([&] { return speech->transcriber->finish(speech); });
  });
}

void dragonet_speech_stop(dragonet_speech* speech) {
  if (speech != nullptr) speech->is_stopped = true;
}

dragonet_status dragonet_speech_get_transcript(dragonet_speech* speech, dragonet_transcript* transcript) {
  return report([&]() -> Status {
    DGN_REQUIRE(speech != nullptr, "speech is null");
    DGN_TRY(expect_struct(transcript, "transcript"));
    const auto turn = speech->take_turn();
    const speech::Transcript& own = speech->transcriber->transcript();
    *transcript = {transcript->struct_size, own.text.c_str(), own.language.c_str(), own.segments.size(), own.duration};
    return {};
  });
}

dragonet_status dragonet_speech_get_segment(dragonet_speech* speech, size_t index, dragonet_segment* segment) {
  return report([&]() -> Status {
    DGN_REQUIRE(speech != nullptr, "speech is null");
    DGN_TRY(expect_struct(segment, "segment"));
    const auto turn = speech->take_turn();
    const std::vector<speech::Segment>& all = speech->transcriber->transcript().segments;
    DGN_REQUIRE(index < all.size(), "there is no segment ", index, " among ", all.size());
    *segment = {segment->struct_size, all[index].start, all[index].end, all[index].text.c_str()};
    return {};
  });
}

#endif
