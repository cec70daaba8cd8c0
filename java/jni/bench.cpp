#include "bridge.h"

using namespace dragonet::jni;

// NOLINTBEGIN(readability-identifier-naming): JNI's names.
DGN_NATIVE(jlong, newBench)(JNIEnv* env, jclass native, jbyteArray options) {
  const Bridge java(env, native);
  return java.guard([&] {
    dragonet_bench* bench = nullptr;
    check(dragonet_bench_create(java.text(options).c_str(), &bench));
    return reinterpret_cast<jlong>(bench);
  });
}

DGN_NATIVE(void, freeBench)(JNIEnv* /*env*/, jclass /*native*/, jlong bench) {
  dragonet_bench_free(from_handle<dragonet_bench>(bench));
}

// Returns the report as JSON.
DGN_NATIVE(jbyteArray, runBench)(JNIEnv* env, jclass native, jlong bench, jlong program) {
  const Bridge java(env, native);
  return java.guard([&] {
    const char* json = nullptr;
    check(dragonet_bench_run(from_handle<dragonet_bench>(bench), from_handle<dragonet_program>(program), &json));
    return java.to_java(json);
  });
}
// NOLINTEND(readability-identifier-naming)
