#include "bridge.h"

using namespace dragonet::jni;

// NOLINTBEGIN(readability-identifier-naming): JNI's names.
DGN_NATIVE(jlong, newEmbedder)(JNIEnv* env, jclass native, jlong program) {
  return Bridge(env, native).guard([&] {
    dragonet_embedder* embedder = nullptr;
    check(dragonet_embedder_create(from_handle<dragonet_program>(program), &embedder));
    return reinterpret_cast<jlong>(embedder);
  });
}

DGN_NATIVE(void, freeEmbedder)(JNIEnv* /*env*/, jclass /*native*/, jlong embedder) {
  dragonet_embedder_free(from_handle<dragonet_embedder>(embedder));
}

DGN_NATIVE(jlong, embedderProgram)(JNIEnv* /*env*/, jclass /*native*/, jlong embedder) {
  return reinterpret_cast<jlong>(dragonet_embedder_get_program(from_handle<dragonet_embedder>(embedder)));
}

// Returns the length of a vector, and the most tokens of a text.
DGN_NATIVE(jlongArray, embedderInfo)(JNIEnv* env, jclass native, jlong embedder) {
  const Bridge java(env, native);
  return java.guard([&] {
    auto info = sized<dragonet_embedder_info>();
    check(dragonet_embedder_get_info(from_handle<dragonet_embedder>(embedder), &info));
    return java.to_java(std::vector<jlong>{info.width, info.max_tokens});
  });
}

// Fills `vectors`. The prompt's name and the prompt may be null.
DGN_NATIVE(void, embed)
(JNIEnv* env, jclass native, jlong embedder, jobjectArray given, jbyteArray prompt_name, jbyteArray prompt,
 jfloatArray vectors) {
  const Bridge java(env, native);
  java.guard([&] {
    const std::vector<std::string> texts = java.texts(given);
    std::vector<const char*> starts;
    std::vector<size_t> sizes;
    for (const std::string& text : texts) {
      starts.push_back(text.data());
      sizes.push_back(text.size());
    }
    const std::string name = prompt_name != nullptr ? java.text(prompt_name) : "";
    const std::string own = prompt != nullptr ? java.text(prompt) : "";
    const dragonet_embed_options options{sizeof options, prompt_name != nullptr ? name.c_str() : nullptr,
                                         prompt != nullptr ? own.c_str() : nullptr};
    std::vector<float> numbers(java->GetArrayLength(vectors));
    check(dragonet_embedder_embed(from_handle<dragonet_embedder>(embedder), starts.data(), sizes.data(), texts.size(),
                                  &options, numbers.data(), numbers.size()));
    java->SetFloatArrayRegion(vectors, 0, static_cast<jsize>(numbers.size()), numbers.data());
  });
}
// NOLINTEND(readability-identifier-naming)
