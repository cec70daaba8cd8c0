#include "bridge.h"

using namespace dragonet::jni;

// NOLINTBEGIN(readability-identifier-naming): JNI's names.
namespace {

// `fill` takes a place, its capacity and a count, as the C API's functions do.
template <class Items>
Items collect(auto fill) {
  size_t count = 0;
  check(fill(nullptr, 0, &count));
  Items items(count, 0);
  check(fill(items.data(), count, &count));
  return items;
}

struct Listener {
  const Bridge& java;
  jobject stream;
  jmethodID accept;

  static int32_t hear(void* state, const char* text, size_t bytes) {
    const Listener& self = *static_cast<Listener*>(state);
    const bool goes_on = self.java.guard([&] {
      jbyteArray piece = self.java.to_java(std::string_view(text, bytes));
      const jboolean wants_more = self.java->CallBooleanMethod(self.stream, self.accept, piece);
      self.java->DeleteLocalRef(piece);
      return self.java.checked(wants_more) == JNI_TRUE;
    });
    return goes_on ? 0 : 1;
  }
};

}  // namespace

// Its context, and whether it has a chat template.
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

DGN_NATIVE(jintArray, tokenize)(JNIEnv* env, jclass native, jlong model, jbyteArray text) {
  const Bridge java(env, native);
  return java.guard([&] {
    const std::string own = java.text(text);
    return java.to_java(collect<std::vector<jint>>([&](int32_t* to, size_t capacity, size_t* count) {
      return dragonet_llm_tokenize(from_handle<dragonet_llm>(model), own.data(), own.size(), to, capacity, count);
    }));
  });
}

// `texts` has each message's role and content.
DGN_NATIVE(jintArray, tokenizeChat)(JNIEnv* env, jclass native, jlong model, jobjectArray texts) {
  const Bridge java(env, native);
  return java.guard([&] {
    const std::vector<std::string> own = java.texts(texts);
    std::vector<dragonet_message> messages;
    for (size_t i = 0; i < own.size(); i += 2)
      messages.push_back({sizeof(dragonet_message), own[i].c_str(), own[i + 1].c_str()});
    return java.to_java(collect<std::vector<jint>>([&](int32_t* to, size_t capacity, size_t* count) {
      return dragonet_llm_tokenize_chat(from_handle<dragonet_llm>(model), messages.data(), messages.size(), to,
                                        capacity, count);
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

// Returns the fields of dragonet_reply_info.
DGN_NATIVE(jlongArray, generate)(JNIEnv* env, jclass native, jlong model, jintArray prompt, jlong max_new_tokens,
                                 jdouble temperature, jlong top_k, jdouble top_p, jdouble repetition_penalty,
                                 jlong seed, jint speculate, jobject stream) {
  const Bridge java(env, native);
  return java.guard([&] {
    const std::vector<jint> tokens = java.ints(prompt);
    const dragonet_sampling sampling{sizeof sampling, max_new_tokens,     temperature, top_k,
                                     top_p,           repetition_penalty, seed,        speculate};
    Listener listener{java, stream, java.checked(java->GetMethodID(java->GetObjectClass(stream), "accept", "([B)Z"))};
    auto info = sized<dragonet_reply_info>();
    check(java.checked(dragonet_llm_generate(from_handle<dragonet_llm>(model), tokens.data(), tokens.size(), &sampling,
                                             Listener::hear, &listener, &info)));
    return java.to_java(
        std::vector<jlong>{info.prompt_tokens, info.reused_tokens, info.new_tokens, info.stop_reason, info.passes});
  });
}
// NOLINTEND(readability-identifier-naming)
