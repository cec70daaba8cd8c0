#include "bridge.h"
#include "frame.h"
#include "listener.h"

using namespace dragonet::jni;

// NOLINTBEGIN(readability-identifier-naming): JNI's names.
// Returns the model's context length, and whether it has a chat template.
DGN_NATIVE(jlongArray, languageModelInfo)(JNIEnv* env, jclass native, jlong program) {
  const Bridge java(env, native);
  return java.guard([&] {
    auto info = sized<dragonet_llm_info>();
    check(dragonet_program_get_llm_info(from_handle<dragonet_program>(program), &info));
    return java.to_java(std::vector<jlong>{info.context, info.has_chat_template});
  });
}

DGN_NATIVE(jlong, newLanguageModel)(JNIEnv* env, jclass native, jlong program) {
  return Bridge(env, native).guard([&] {
    dragonet_llm* model = nullptr;
    check(dragonet_llm_create(from_handle<dragonet_program>(program), &model));
    return reinterpret_cast<jlong>(model);
  });
}

DGN_NATIVE(void, freeLanguageModel)(JNIEnv* /*env*/, jclass /*native*/, jlong model) {
  dragonet_llm_free(from_handle<dragonet_llm>(model));
}

DGN_NATIVE(jlong, languageModelProgram)(JNIEnv* /*env*/, jclass /*native*/, jlong model) {
  return reinterpret_cast<jlong>(dragonet_llm_get_program(from_handle<dragonet_llm>(model)));
}

DGN_NATIVE(jintArray, tokenize)(JNIEnv* env, jclass native, jlong model, jbyteArray json, jobjectArray photos) {
  const Bridge java(env, native);
  return java.guard([&] {
    const std::string own = java.text(json);
    const std::vector<dragonet_frame> frames = frames_from(env, photos);
    return java.to_java(collect<std::vector<jint>>([&](int32_t* to, size_t capacity, size_t* count) {
      return dragonet_llm_tokenize_with_photos(from_handle<dragonet_llm>(model), own.c_str(), frames.data(),
                                               frames.size(), to, capacity, count);
    }));
  });
}

DGN_NATIVE(jbyteArray, detokenize)(JNIEnv* env, jclass native, jlong model, jintArray tokens) {
  const Bridge java(env, native);
  return java.guard([&] {
    const std::vector<jint> own = java.ints(tokens);
    return java.to_java(collect<std::string>([&](char* to, size_t capacity, size_t* count) {
      return dragonet_llm_detokenize(from_handle<dragonet_llm>(model), own.data(), own.size(), to, capacity, count);
    }));
  });
}

// Replies to `chat`, or to `prompt` if `chat` is null. Returns the JSON of the reply.
DGN_NATIVE(jbyteArray, generate)(JNIEnv* env, jclass native, jlong model, jintArray prompt, jbyteArray chat,
                                 jobjectArray photos, jbyteArray settings, jobject stream) {
  const Bridge java(env, native);
  return java.guard([&] {
    auto* llm = from_handle<dragonet_llm>(model);
    const std::vector<jint> tokens = java.ints(prompt);
    const std::string own = java.text(settings);
    const std::vector<dragonet_frame> frames = frames_from(env, photos);
    Listener listener{java, stream};
    check(java.checked(chat != nullptr
                           ? dragonet_llm_chat_with_photos(llm, java.text(chat).c_str(), frames.data(), frames.size(),
                                                           own.c_str(), Listener::hear, Listener::cancels, &listener,
                                                           nullptr)
                           : dragonet_llm_generate_json(llm, tokens.data(), tokens.size(), own.c_str(),
                                                        Listener::hear_text, Listener::cancels, &listener, nullptr)));
    return java.to_java(collect<std::string>(
        [&](char* to, size_t capacity, size_t* count) { return dragonet_llm_last_reply(llm, to, capacity, count); }));
  });
}

DGN_NATIVE(jlong, newConversation)(JNIEnv* env, jclass native, jlong model, jbyteArray path) {
  const Bridge java(env, native);
  return java.guard([&] {
    dragonet_llm* made = nullptr;
    check(dragonet_llm_conversation(from_handle<dragonet_llm>(model),
                                    path != nullptr ? java.text(path).c_str() : nullptr, &made));
    return reinterpret_cast<jlong>(made);
  });
}

DGN_NATIVE(void, saveConversation)(JNIEnv* env, jclass native, jlong model, jbyteArray path) {
  const Bridge java(env, native);
  java.guard([&] { check(dragonet_llm_save(from_handle<dragonet_llm>(model), java.text(path).c_str())); });
}

DGN_NATIVE(jbyteArray, messages)(JNIEnv* env, jclass native, jlong model) {
  const Bridge java(env, native);
  return java.guard([&] {
    return java.to_java(collect<std::string>([&](char* to, size_t capacity, size_t* count) {
      return dragonet_llm_messages(from_handle<dragonet_llm>(model), to, capacity, count);
    }));
  });
}
// NOLINTEND(readability-identifier-naming)
