#include "frame.h"

#include <algorithm>

#include "bridge.h"

using namespace dragonet::jni;

dragonet_frame dragonet::jni::frame_from(JNIEnv* env, jobject frame) {
  const Bridge java(env, nullptr);
  jclass type = java->GetObjectClass(frame);
  const auto field = [&](const char* name, const char* signature) {
    return java->GetObjectField(frame, java.checked(java->GetFieldID(type, name, signature)));
  };
  auto* settings = static_cast<jintArray>(field("settings", "[I"));
  auto* strides = static_cast<jintArray>(field("strides", "[I"));
  auto* planes = static_cast<jobjectArray>(field("planes", "[Ljava/nio/ByteBuffer;"));
  // The settings are in the order of Frame's constants.
  const std::vector<jint> own = java.ints(settings), steps = java.ints(strides);
  dragonet_frame result{sizeof result, own[0], own[1], own[2], own[3], own[4], own[5], own[6]};
  for (jsize i = 0; i < java->GetArrayLength(planes); ++i) {
    jobject buffer = java.checked(java->GetObjectArrayElement(planes, i));
    result.planes[i] = {java->GetDirectBufferAddress(buffer),
                        static_cast<size_t>(std::max<jlong>(java->GetDirectBufferCapacity(buffer), 0)), steps[2 * i],
                        steps[2 * i + 1]};
    java->DeleteLocalRef(buffer);
  }
  for (jobject local : std::initializer_list<jobject>{type, settings, strides, planes}) java->DeleteLocalRef(local);
  return result;
}

std::vector<dragonet_frame> dragonet::jni::frames_from(JNIEnv* env, jobjectArray photos) {
  std::vector<dragonet_frame> frames;
  for (jsize i = 0; i < env->GetArrayLength(photos); ++i) {
    jobject photo = env->GetObjectArrayElement(photos, i);
    frames.push_back(frame_from(env, photo));
    env->DeleteLocalRef(photo);
  }
  return frames;
}

// NOLINTBEGIN(readability-identifier-naming): JNI's names.
DGN_NATIVE(jlongArray, frameLayout)(JNIEnv* env, jclass native, jlong program, jint method, jint index, jobject frame) {
  const Bridge java(env, native);
  return java.guard([&] {
    const dragonet_frame own = frame_from(env, frame);
    auto tensor = sized<dragonet_tensor>();
    check(dragonet_program_get_frame_input(from_handle<dragonet_program>(program), method, index, &own, &tensor));
    return java.to_java(layout_of(tensor));
  });
}

DGN_NATIVE(void, prepareFrame)(JNIEnv* env, jclass native, jlong program, jint method, jint index, jobject frame,
                               jobject buffer) {
  const Bridge java(env, native);
  java.guard([&] {
    const dragonet_frame own = frame_from(env, frame);
    auto tensor = sized<dragonet_tensor>();
    tensor.data = java->GetDirectBufferAddress(buffer);
    tensor.bytes = std::max<jlong>(java->GetDirectBufferCapacity(buffer), 0);
    check(dragonet_program_prepare_frame(from_handle<dragonet_program>(program), method, index, &own, &tensor));
  });
}

DGN_NATIVE(void, mapBoxes)(JNIEnv* env, jclass native, jlong program, jint method, jint index, jobject frame,
                           jint coordinates, jfloatArray boxes) {
  const Bridge java(env, native);
  java.guard([&] {
    const dragonet_frame own = frame_from(env, frame);
    const jsize count = java->GetArrayLength(boxes);
    std::vector<float> values(count);
    java->GetFloatArrayRegion(boxes, 0, count, values.data());
    check(java.checked(dragonet_program_map_boxes(from_handle<dragonet_program>(program), method, index, &own,
                                                  coordinates, values.data(), values.size() / 4)));
    java->SetFloatArrayRegion(boxes, 0, count, values.data());
  });
}
// NOLINTEND(readability-identifier-naming)
