#pragma once

#include "bridge.h"

namespace dragonet::jni {

// Forwards the C API's callbacks to a Native.Stream. Its address is the callbacks' `state`.
struct Listener {
  const Bridge& java;
  jobject stream;
  jmethodID accept = java.checked(java->GetMethodID(java->GetObjectClass(stream), "accept", "(I[B)Z"));
  jmethodID goes_on = java.checked(java->GetMethodID(java->GetObjectClass(stream), "goesOn", "()Z"));

  static int32_t hear(void* state, dragonet_piece_kind kind, const char* text, size_t bytes) {
    const Listener& self = *static_cast<Listener*>(state);
    const bool continues = self.java.guard([&] {
      jbyteArray piece = self.java.to_java(std::string_view(text, bytes));
      const jboolean wants_more = self.java->CallBooleanMethod(self.stream, self.accept, kind, piece);
      self.java->DeleteLocalRef(piece);
      return self.java.checked(wants_more) == JNI_TRUE;
    });
    return continues ? 0 : 1;
  }

  static int32_t hear_text(void* state, const char* text, size_t bytes) {
    return hear(state, DRAGONET_PIECE_ANSWER, text, bytes);
  }

  static int32_t cancels(void* state) {
    const Listener& self = *static_cast<Listener*>(state);
    const jboolean continues = self.java->CallBooleanMethod(self.stream, self.goes_on);
    return self.java.has_failed() || continues != JNI_TRUE ? 1 : 0;
  }
};

}  // namespace dragonet::jni
