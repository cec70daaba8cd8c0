// Converts Java's Frame to the C API's.
#pragma once

#include <jni.h>

#include <vector>

#include "dragonet/dragonet.h"

namespace dragonet::jni {

// Returns a view of a dev.dragonet.Frame's pixels, valid while that object lives. Call it within Bridge::guard.
dragonet_frame frame_from(JNIEnv* env, jobject frame);
std::vector<dragonet_frame> frames_from(JNIEnv* env, jobjectArray photos);

}  // namespace dragonet::jni
