#include <algorithm>
#include <array>

#include "bridge.h"

using namespace dragonet::jni;

// NOLINTBEGIN(readability-identifier-naming): JNI's names.
namespace {

// `codes` is in the order of RunOptions.codes.
dragonet_run_options run_options(const std::vector<jint>& codes) {
  auto options = sized<dragonet_run_options>();
  options.performance = codes[0];
  options.priority = codes[1];
  options.log_level = codes[2];
  options.profiling = codes[3];
  return options;
}

// Returns a tensor for each buffer. A null buffer leaves its `data` null, and null `layouts` leave the types unset.
std::vector<dragonet_tensor> tensors_over(const Bridge& java, jobjectArray buffers, jobjectArray layouts) {
  std::vector tensors(java->GetArrayLength(buffers), sized<dragonet_tensor>());
  for (jsize i = 0; i < std::ssize(tensors); ++i) {
    dragonet_tensor& tensor = tensors[i];
    if (jobject buffer = java.checked(java->GetObjectArrayElement(buffers, i))) {
      tensor.data = java->GetDirectBufferAddress(buffer);
      tensor.bytes = std::max<jlong>(java->GetDirectBufferCapacity(buffer), 0);
      java->DeleteLocalRef(buffer);
    }
    if (layouts == nullptr) continue;
    jobject given = java.checked(java->GetObjectArrayElement(layouts, i));
    const std::vector<jlong> layout = java.longs(static_cast<jlongArray>(given));
    java->DeleteLocalRef(given);
    tensor.dtype = static_cast<dragonet_dtype>(layout[0]);
    tensor.rank = static_cast<int32_t>(layout.size() - 1);
    std::copy_n(layout.begin() + 1, std::min(tensor.rank, DRAGONET_MAX_RANK), tensor.shape);
  }
  return tensors;
}

// Asks Java to put a new buffer into `buffers` for each output that lacks one.
struct Allocator {
  const Bridge& java;
  jclass native;
  jmethodID method;
  jobjectArray buffers;

  static void* allocate(void* state, size_t index, const dragonet_tensor* output) {
    const auto& [java, native, method, buffers] = *static_cast<Allocator*>(state);
    if (java.has_failed()) return nullptr;
    jobject buffer = java->CallStaticObjectMethod(native, method, buffers, static_cast<jint>(index),
                                                  static_cast<jlong>(output->bytes));
    if (java.has_failed()) return nullptr;
    void* data = java->GetDirectBufferAddress(buffer);
    java->DeleteLocalRef(buffer);
    return data;
  }
};

dragonet_tensor port_of(jlong program, jint method, jint side, jint index) {
  // `side` is Native.INPUTS, OUTPUTS or EXAMPLES.
  const auto get =
      std::array{dragonet_program_get_input, dragonet_program_get_output, dragonet_program_get_example}[side];
  auto tensor = sized<dragonet_tensor>();
  check(get(from_handle<dragonet_program>(program), method, index, &tensor));
  return tensor;
}

dragonet_program_info info_of(jlong program) {
  auto info = sized<dragonet_program_info>();
  check(dragonet_program_get_info(from_handle<dragonet_program>(program), &info));
  return info;
}

dragonet_method_info method_of(jlong program, jint method) {
  auto info = sized<dragonet_method_info>();
  check(dragonet_program_get_method(from_handle<dragonet_program>(program), method, &info));
  return info;
}

}  // namespace

DGN_NATIVE(jbyteArray, version)(JNIEnv* env, jclass native) {
  const Bridge java(env, native);
  return java.guard([&] { return java.to_java(dragonet_version()); });
}

// Loads from the path, or else the buffer, or else the descriptor. `texts` is the result of LoadOptions.texts.
DGN_NATIVE(jlong, load)(JNIEnv* env, jclass native, jbyteArray path, jobject buffer, jint fd, jlong offset, jlong bytes,
                        jobjectArray texts, jint threads, jboolean verify, jboolean online_prepare, jintArray codes,
                        jlong max_memory, jlong max_loop_rounds, jint self_test) {
  const Bridge java(env, native);
  return java.guard([&] {
    const std::vector<std::string> own = java.texts(texts);
    const auto or_null = [](const std::string& text) { return text.empty() ? nullptr : text.c_str(); };
    std::vector<const char*> kernels;
    for (size_t i = 4; i < own.size(); ++i) kernels.push_back(own[i].c_str());
    const dragonet_run_options for_runs = run_options(java.ints(codes));
    const dragonet_load_options options{.struct_size = sizeof options,
                                        .target = or_null(own[0]),
                                        .qnn_path = or_null(own[1]),
                                        .threads = threads,
                                        .skip_weight_checksum = verify == JNI_TRUE ? 0 : 1,
                                        .kernel_libraries = kernels.data(),
                                        .kernel_library_count = kernels.size(),
                                        .run_options = &for_runs,
                                        .cache_dir = or_null(own[2]),
                                        .online_prepare = online_prepare,
                                        .backend = or_null(own[3]),
                                        .max_memory = max_memory,
                                        .max_loop_rounds = max_loop_rounds,
                                        .self_test = self_test};
    dragonet_program* program = nullptr;
    if (path != nullptr) {
      check(dragonet_program_load(java.text(path).c_str(), &options, &program));
    } else if (buffer != nullptr) {
      check(dragonet_program_load_memory(java->GetDirectBufferAddress(buffer), bytes, &options, &program));
    } else {
      check(dragonet_program_load_fd(fd, offset, bytes, &options, &program));
    }
    return reinterpret_cast<jlong>(program);
  });
}

DGN_NATIVE(void, freeProgram)(JNIEnv* /*env*/, jclass /*native*/, jlong program) {
  dragonet_program_free(from_handle<dragonet_program>(program));
}

DGN_NATIVE(jboolean, isEmulated)(JNIEnv* env, jclass native, jlong program) {
  return Bridge(env, native).guard([&] { return static_cast<jboolean>(info_of(program).emulated); });
}

// Returns the loaded target, followed by each skipped target and its reason.
DGN_NATIVE(jobjectArray, targets)(JNIEnv* env, jclass native, jlong program) {
  const Bridge java(env, native);
  return java.guard([&] {
    std::vector<std::string> texts = {info_of(program).target};
    const char* target = nullptr;
    const char* reason = nullptr;
    for (int32_t i = 0; dragonet_program_get_skipped(from_handle<dragonet_program>(program), i, &target, &reason) != 0;
         ++i)
      texts.insert(texts.end(), {target, reason});
    return java.to_java(texts);
  });
}

DGN_NATIVE(jobjectArray, methods)(JNIEnv* env, jclass native, jlong program) {
  const Bridge java(env, native);
  return java.guard([&] {
    std::vector<std::string> names;
    for (int32_t i = 0; i < info_of(program).method_count; ++i) names.emplace_back(method_of(program, i).name);
    return java.to_java(names);
  });
}

DGN_NATIVE(jobjectArray, portNames)(JNIEnv* env, jclass native, jlong program, jint method, jint side) {
  const Bridge java(env, native);
  return java.guard([&] {
    const dragonet_method_info info = method_of(program, method);
    std::vector<std::string> names;
    for (int32_t i = 0; i < (side == 1 ? info.output_count : info.input_count); ++i)
      names.emplace_back(port_of(program, method, side, i).name);
    return java.to_java(names);
  });
}

DGN_NATIVE(jlongArray, portLayout)(JNIEnv* env, jclass native, jlong program, jint method, jint side, jint index) {
  const Bridge java(env, native);
  return java.guard([&] { return java.to_java(layout_of(port_of(program, method, side, index))); });
}

// Returns each record's fields, in the order in which Placement reads them.
DGN_NATIVE(jobjectArray, placement)(JNIEnv* env, jclass native, jlong program) {
  const Bridge java(env, native);
  return java.guard([&] {
    size_t count = 0;
    check(dragonet_program_get_placement(from_handle<dragonet_program>(program), nullptr, 0, &count));
    std::vector records(count, sized<dragonet_placement>());
    check(dragonet_program_get_placement(from_handle<dragonet_program>(program), records.data(), count, &count));
    std::vector<std::string> texts;
    for (const dragonet_placement& r : records)
      texts.insert(texts.end(), {r.op, r.backend, r.module, r.source, r.reason, r.precision, r.method});
    return java.to_java(texts);
  });
}

DGN_NATIVE(jlong, newSession)(JNIEnv* env, jclass native, jlong program) {
  return Bridge(env, native).guard([&] {
    dragonet_session* session = nullptr;
    check(dragonet_session_create(from_handle<dragonet_program>(program), &session));
    return reinterpret_cast<jlong>(session);
  });
}

DGN_NATIVE(void, freeSession)(JNIEnv* /*env*/, jclass /*native*/, jlong session) {
  dragonet_session_free(from_handle<dragonet_session>(session));
}

DGN_NATIVE(void, reset)(JNIEnv* env, jclass native, jlong session) {
  Bridge(env, native).guard([&] { check(dragonet_session_reset(from_handle<dragonet_session>(session))); });
}

// Runs a method. It allocates each null buffer in `outputs`, and sets all of `output_layouts`.
DGN_NATIVE(void, run)(JNIEnv* env, jclass native, jlong session, jint method, jobjectArray inputs,
                      jobjectArray input_layouts, jobjectArray outputs, jobjectArray output_layouts, jintArray codes) {
  const Bridge java(env, native);
  java.guard([&] {
    const std::vector<dragonet_tensor> given = tensors_over(java, inputs, input_layouts);
    std::vector<dragonet_tensor> results = tensors_over(java, outputs, nullptr);
    Allocator allocator{java, native, java.method("allocate", "([Ljava/nio/ByteBuffer;IJ)Ljava/nio/ByteBuffer;"),
                        outputs};
    dragonet_run_options options = run_options(java.ints(codes));
    options.allocate = Allocator::allocate;
    options.allocate_state = &allocator;
    check(java.checked(dragonet_session_run(from_handle<dragonet_session>(session), method, given.data(), given.size(),
                                            results.data(), results.size(), &options)));
    for (jsize i = 0; i < std::ssize(results); ++i) {
      jlongArray layout = java.to_java(layout_of(results[i]));
      java->SetObjectArrayElement(output_layouts, i, layout);
      java->DeleteLocalRef(java.checked(layout));
    }
  });
}

// Returns each step's operator, module, backend and nanoseconds.
DGN_NATIVE(jobjectArray, profile)(JNIEnv* env, jclass native, jlong session) {
  const Bridge java(env, native);
  return java.guard([&] {
    size_t count = 0;
    check(dragonet_session_get_profile(from_handle<dragonet_session>(session), nullptr, 0, &count));
    std::vector events(count, sized<dragonet_profile_event>());
    check(dragonet_session_get_profile(from_handle<dragonet_session>(session), events.data(), count, &count));
    std::vector<std::string> texts;
    for (const dragonet_profile_event& event : events)
      texts.insert(texts.end(),
                   {event.op, event.module, event.backend, std::to_string(static_cast<int64_t>(event.seconds * 1e9))});
    return java.to_java(texts);
  });
}
// NOLINTEND(readability-identifier-naming)
