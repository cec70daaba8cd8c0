#include <cmath>

#include "bridge.h"

using namespace dragonet::jni;

namespace {

std::string microseconds(double seconds) { return std::to_string(std::llround(seconds * 1e6)); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): JNI's names.
DGN_NATIVE(jlong, newSpeech)(JNIEnv* env, jclass native, jlong program) {
  return Bridge(env, native).guard([&] {
    dragonet_speech* speech = nullptr;
    check(dragonet_speech_create(from_handle<dragonet_program>(program), &speech));
    return reinterpret_cast<jlong>(speech);
  });
}

DGN_NATIVE(void, freeSpeech)(JNIEnv* /*env*/, jclass /*native*/, jlong speech) {
  dragonet_speech_free(from_handle<dragonet_speech>(speech));
}

DGN_NATIVE(jlong, speechProgram)(JNIEnv* /*env*/, jclass /*native*/, jlong speech) {
  return reinterpret_cast<jlong>(dragonet_speech_get_program(from_handle<dragonet_speech>(speech)));
}

DGN_NATIVE(jobjectArray, speechLanguages)(JNIEnv* env, jclass native, jlong speech) {
  const Bridge java(env, native);
  return java.guard([&] {
    std::vector<std::string> codes;
    while (const char* code = dragonet_speech_get_language(from_handle<dragonet_speech>(speech), codes.size()))
      codes.emplace_back(code);
    return java.to_java(codes);
  });
}

DGN_NATIVE(void, startSpeech)(JNIEnv* env, jclass native, jlong speech, jint sample_rate, jint channels,
                              jbyteArray language, jint task) {
  const Bridge java(env, native);
  java.guard([&] {
    const std::string code = java.text(language);
    const dragonet_recording recording{sizeof recording, sample_rate, channels, code.c_str(), task, 0};
    check(dragonet_speech_start(from_handle<dragonet_speech>(speech), &recording));
  });
}

// `samples` is a direct buffer that holds `count` of them.
DGN_NATIVE(void, pushSpeech)(JNIEnv* env, jclass native, jlong speech, jobject samples, jint dtype, jint count) {
  Bridge(env, native).guard([&] {
    check(
        dragonet_speech_push(from_handle<dragonet_speech>(speech), env->GetDirectBufferAddress(samples), dtype, count));
  });
}

DGN_NATIVE(void, finishSpeech)(JNIEnv* env, jclass native, jlong speech) {
  Bridge(env, native).guard([&] { check(dragonet_speech_finish(from_handle<dragonet_speech>(speech))); });
}

DGN_NATIVE(void, stopSpeech)(JNIEnv* /*env*/, jclass /*native*/, jlong speech) {
  dragonet_speech_stop(from_handle<dragonet_speech>(speech));
}

// Returns the transcript's text, its language and its duration in microseconds.
DGN_NATIVE(jobjectArray, transcript)(JNIEnv* env, jclass native, jlong speech) {
  const Bridge java(env, native);
  return java.guard([&] {
    auto own = sized<dragonet_transcript>();
    check(dragonet_speech_get_transcript(from_handle<dragonet_speech>(speech), &own));
    return java.to_java(std::vector<std::string>{own.text, own.language, microseconds(own.duration)});
  });
}

// Returns the start and the end in microseconds, and the text, of each segment from `first` on.
DGN_NATIVE(jobjectArray, segments)(JNIEnv* env, jclass native, jlong handle, jint first) {
  const Bridge java(env, native);
  return java.guard([&] {
    auto* speech = from_handle<dragonet_speech>(handle);
    auto transcript = sized<dragonet_transcript>();
    check(dragonet_speech_get_transcript(speech, &transcript));
    std::vector<std::string> fields;
    for (size_t index = first; index < transcript.segment_count; ++index) {
      auto own = sized<dragonet_segment>();
      check(dragonet_speech_get_segment(speech, index, &own));
      fields.insert(fields.end(), {microseconds(own.start), microseconds(own.end), own.text});
    }
    return java.to_java(fields);
  });
}
// NOLINTEND(readability-identifier-naming)
