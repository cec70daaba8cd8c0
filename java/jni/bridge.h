// Helpers for the functions of dev.dragonet.Native. Text crosses as UTF-8 bytes, since JNI's strings are modified
// UTF-8.
#pragma once

#include <jni.h>

#include <new>
#include <string>
#include <vector>

#include "dragonet/dragonet.hpp"

#define DGN_NATIVE(Result, name) extern "C" JNIEXPORT Result JNICALL Java_dev_dragonet_Native_##name

namespace dragonet::jni {

using api::check;
using api::sized;

// This is thrown to unwind the C++ stack when a Java exception is pending.
struct Pending {};

// Wraps one call from Java. Local references are freed when the call returns, so only loops need to release them.
class Bridge {
 public:
  Bridge(JNIEnv* env, jclass native) : env_(env), native_(native) {}

  JNIEnv* operator->() const { return env_; }

  // Runs `action`, and turns its failure into a Java exception.
  template <class Action>
  auto guard(Action action) const -> decltype(action()) {
    try {
      return action();
    } catch (const api::Error& error) {
      raise(error.status(), error.what());
    } catch (const std::bad_alloc&) {
      raise(DRAGONET_OUT_OF_MEMORY, "out of memory");
    } catch (const Pending&) {  // NOLINT(bugprone-empty-catch): the Java exception stays pending.
    }
    return decltype(action())();
  }

  bool has_failed() const { return env_->ExceptionCheck() == JNI_TRUE; }
  template <class T>
  T checked(T result) const {
    if (has_failed()) throw Pending();
    return result;
  }
  // Returns the ID of one of Native's static methods.
  jmethodID method(const char* name, const char* signature) const {
    return checked(env_->GetStaticMethodID(native_, name, signature));
  }

  std::string text(jbyteArray bytes) const {
    std::string own(env_->GetArrayLength(bytes), '\0');
    env_->GetByteArrayRegion(bytes, 0, static_cast<jsize>(own.size()), reinterpret_cast<jbyte*>(own.data()));
    return checked(own);
  }
  std::vector<std::string> texts(jobjectArray list) const {
    std::vector<std::string> own(env_->GetArrayLength(list));
    for (size_t i = 0; i < own.size(); ++i) {
      jobject item = checked(env_->GetObjectArrayElement(list, static_cast<jsize>(i)));
      own[i] = text(static_cast<jbyteArray>(item));
      env_->DeleteLocalRef(item);
    }
    return own;
  }
  std::vector<jint> ints(jintArray array) const {
    std::vector<jint> own(env_->GetArrayLength(array));
    env_->GetIntArrayRegion(array, 0, static_cast<jsize>(own.size()), own.data());
    return checked(own);
  }
  std::vector<jlong> longs(jlongArray array) const {
    std::vector<jlong> own(env_->GetArrayLength(array));
    env_->GetLongArrayRegion(array, 0, static_cast<jsize>(own.size()), own.data());
    return checked(own);
  }

  jbyteArray to_java(std::string_view text) const {
    jbyteArray bytes = checked(env_->NewByteArray(static_cast<jsize>(text.size())));
    env_->SetByteArrayRegion(bytes, 0, static_cast<jsize>(text.size()), reinterpret_cast<const jbyte*>(text.data()));
    return checked(bytes);
  }
  jobjectArray to_java(const std::vector<std::string>& texts) const {
    jobjectArray list =
        checked(env_->NewObjectArray(static_cast<jsize>(texts.size()), checked(env_->FindClass("[B")), nullptr));
    for (size_t i = 0; i < texts.size(); ++i) {
      jbyteArray item = to_java(texts[i]);
      env_->SetObjectArrayElement(list, static_cast<jsize>(i), item);
      env_->DeleteLocalRef(checked(item));
    }
    return list;
  }
  jintArray to_java(const std::vector<jint>& values) const {
    jintArray array = checked(env_->NewIntArray(static_cast<jsize>(values.size())));
    env_->SetIntArrayRegion(array, 0, static_cast<jsize>(values.size()), values.data());
    return checked(array);
  }
  jlongArray to_java(const std::vector<jlong>& values) const {
    jlongArray array = checked(env_->NewLongArray(static_cast<jsize>(values.size())));
    env_->SetLongArrayRegion(array, 0, static_cast<jsize>(values.size()), values.data());
    return checked(array);
  }

 private:
  // Throws a DragonetException in Java, unless an exception is already pending, which is then the real cause.
  void raise(dragonet_status status, const char* message) const {
    if (has_failed()) return;
    try {
      env_->CallStaticVoidMethod(native_, method("fail", "(I[B)V"), status, to_java(message));
    } catch (const Pending&) {  // NOLINT(bugprone-empty-catch): the Java exception stays pending.
    }
  }

  JNIEnv* env_;
  jclass native_;
};

// A tensor's layout is its dtype and then its shape.
inline std::vector<jlong> layout_of(const dragonet_tensor& tensor) {
  std::vector<jlong> layout = {tensor.dtype};
  layout.insert(layout.end(), tensor.shape, tensor.shape + tensor.rank);
  return layout;
}

// Returns the whole result of a C function that takes a buffer, its capacity and a pointer to the length.
template <class Items>
Items collect(auto fill) {
  Items items;
  size_t count = 0;
  // This loops because a chat template may write the time, and so give more in the second call than in the first.
  do {
    items.resize(count);
    check(fill(items.data(), items.size(), &count));
  } while (count > items.size());
  items.resize(count);
  return items;
}

template <class T>
T* from_handle(jlong handle) {
  return reinterpret_cast<T*>(handle);  // NOLINT(performance-no-int-to-ptr): Java has no pointers.
}

}  // namespace dragonet::jni
