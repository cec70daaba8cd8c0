// Java's Frame as the C API's.
#pragma once

#include <jni.h>

#include "dragonet/dragonet.h"

namespace dragonet::jni {

// A view of a dev.dragonet.Frame's pixels, which lasts while that object does. Call it within Bridge::guard.
dragonet_frame frame_from(JNIEnv* env, jobject frame);

}  // namespace dragonet::jni
