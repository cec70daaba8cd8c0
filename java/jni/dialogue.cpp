#include "bridge.h"
#include "frame.h"
#include "listener.h"

using namespace dragonet::jni;

// NOLINTBEGIN(readability-identifier-naming): JNI's names.
DGN_NATIVE(jlong, newDialogue)(JNIEnv* env, jclass native, jbyteArray opening) {
  const Bridge java(env, native);
  return java.guard([&] {
    dragonet_dialogue* dialogue = nullptr;
    check(dragonet_dialogue_create(java.text(opening).c_str(), &dialogue));
    return reinterpret_cast<jlong>(dialogue);
  });
}

DGN_NATIVE(void, freeDialogue)(JNIEnv* /*env*/, jclass /*native*/, jlong dialogue) {
  dragonet_dialogue_free(from_handle<dragonet_dialogue>(dialogue));
}

DGN_NATIVE(void, ask)(JNIEnv* env, jclass native, jlong dialogue, jbyteArray text, jobjectArray photos) {
  const Bridge java(env, native);
  java.guard([&] {
    const std::vector<dragonet_frame> frames = frames_from(env, photos);
    check(dragonet_dialogue_ask(from_handle<dragonet_dialogue>(dialogue), java.text(text).c_str(), frames.data(),
                                frames.size()));
  });
}

DGN_NATIVE(void, addToolResult)(JNIEnv* env, jclass native, jlong dialogue, jbyteArray name, jbyteArray result) {
  const Bridge java(env, native);
  java.guard([&] {
    check(dragonet_dialogue_add_tool_result(from_handle<dragonet_dialogue>(dialogue), java.text(name).c_str(),
                                            java.text(result).c_str()));
  });
}

// Returns the reply as JSON.
DGN_NATIVE(jbyteArray, reply)(JNIEnv* env, jclass native, jlong dialogue, jlong model, jbyteArray options,
                              jobject stream) {
  const Bridge java(env, native);
  return java.guard([&] {
    Listener listener{java, stream};
    const char* json = nullptr;
    check(java.checked(dragonet_dialogue_reply(from_handle<dragonet_dialogue>(dialogue),
                                               from_handle<dragonet_llm>(model), java.text(options).c_str(),
                                               Listener::hear, Listener::cancels, &listener, &json)));
    return java.to_java(json);
  });
}

DGN_NATIVE(jdouble, tokensPerSecond)(JNIEnv* /*env*/, jclass /*native*/, jlong dialogue) {
  return dragonet_dialogue_get_tokens_per_second(from_handle<dragonet_dialogue>(dialogue));
}

DGN_NATIVE(jbyteArray, printable)(JNIEnv* env, jclass native, jbyteArray given) {
  const Bridge java(env, native);
  return java.guard([&] {
    const std::string text = java.text(given);
    return java.to_java(collect<std::string>([&](char* to, size_t capacity, size_t* count) {
      return dragonet_printable(text.data(), text.size(), to, capacity, count);
    }));
  });
}
// NOLINTEND(readability-identifier-naming)
