// Runs a model three times on one thread, with the libraries of ExecuTorch's or ONNX Runtime's wheel for arm64.
// Usage: arm_peer executorch|onnxruntime MODEL RESULT RESULT_BYTES [DTYPE SHAPE RAW_FILE]...
#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>
#include <executorch/extension/threadpool/threadpool_guard.h>

#include <fstream>
#include <functional>
#include <iostream>
#include <iterator>
#include <sstream>

// ONNX Runtime's wheel has no header. Its C API is a table whose entries never move.
struct OrtApiBase {
  void* const* (*get_api)(uint32_t version);
};
extern "C" const OrtApiBase* OrtGetApiBase();

namespace {

struct Input {
  std::string dtype, bytes;
  std::vector<int64_t> shape;
};

// Runs the model once, and returns the first output's data.
using Run = std::function<const void*()>;

[[noreturn]] void fail(const std::string& message) {
  std::cerr << message << "\n";
  std::exit(1);
}

Run load_executorch(const char* path, std::vector<Input>& inputs) {
  namespace et = executorch::extension;
  using executorch::aten::ScalarType;
  et::threadpool::NoThreadPoolGuard::set_enabled(true);
  std::vector<et::TensorPtr> tensors;
  for (Input& input : inputs) {
    const ScalarType type =
        input.dtype == "int64" ? ScalarType::Long : (input.dtype == "float16" ? ScalarType::Half : ScalarType::Float);
    tensors.push_back(et::from_blob(input.bytes.data(), {input.shape.begin(), input.shape.end()}, type));
  }
  return [tensors, module = std::make_shared<et::Module>(path)] {
    const auto results = module->forward(std::vector<executorch::runtime::EValue>(tensors.begin(), tensors.end()));
    if (!results.ok()) fail("ExecuTorch cannot run the model");
    return results->front().toTensor().const_data_ptr();
  };
}

enum OrtFunction {
  kGetErrorMessage = 2,
  kCreateEnv = 3,
  kCreateSession = 7,
  kRun = 9,
  kCreateSessionOptions = 10,
  kSetIntraOpNumThreads = 24,
  kSessionGetInputName = 36,
  kSessionGetOutputName = 37,
  kCreateTensorWithDataAsOrtValue = 49,
  kGetTensorMutableData = 51,
  kCreateCpuMemoryInfo = 69,
  kGetAllocatorWithDefaultOptions = 78,
};

template <class... Arguments>
void ort(OrtFunction function, Arguments... arguments) {
  void* const* api = OrtGetApiBase()->get_api(1);
  if (void* status = reinterpret_cast<void* (*)(Arguments...)>(api[function])(arguments...))
    fail(reinterpret_cast<const char* (*)(void*)>(api[kGetErrorMessage])(status));
}

// Calls a function that returns its result through its last argument.
void* made_by_ort(OrtFunction function, auto... arguments) {
  void* made = nullptr;
  ort(function, arguments..., &made);
  return made;
}

Run load_onnxruntime(const char* path, std::vector<Input>& inputs) {
  constexpr int kLogErrors = 3, kFloat = 1, kInt64 = 7;
  void* options = made_by_ort(kCreateSessionOptions);
  ort(kSetIntraOpNumThreads, options, 1);
  void* session = made_by_ort(kCreateSession, made_by_ort(kCreateEnv, kLogErrors, ""), path, options);
  void* allocator = made_by_ort(kGetAllocatorWithDefaultOptions);
  std::vector<void*> names, values;
  for (Input& input : inputs) {
    names.push_back(made_by_ort(kSessionGetInputName, session, names.size(), allocator));
    values.push_back(made_by_ort(kCreateTensorWithDataAsOrtValue, made_by_ort(kCreateCpuMemoryInfo, 0, 0),
                                 input.bytes.data(), input.bytes.size(), input.shape.data(), input.shape.size(),
                                 input.dtype == "int64" ? kInt64 : kFloat));
  }
  return [=, output = made_by_ort(kSessionGetOutputName, session, size_t{0}, allocator)] {
    void* result = made_by_ort(kRun, session, nullptr, names.data(), values.data(), values.size(), &output, size_t{1});
    return made_by_ort(kGetTensorMutableData, result);
  };
}

}  // namespace

// The plugin counts from one call of this function to the next.
extern "C" [[gnu::noinline]] const void* run_once(const Run& run) { return run(); }

int main(int argc, char** argv) {
  std::vector<Input> inputs;
  for (int i = 5; i + 2 < argc; i += 3) {
    std::ifstream file(argv[i + 2], std::ios::binary);
    std::istringstream sizes(argv[i + 1]);
    inputs.push_back(
        {argv[i], (std::ostringstream() << file.rdbuf()).str(), {std::istream_iterator<int64_t>(sizes), {}}});
  }
  const Run run = (argv[1] == std::string("executorch") ? load_executorch : load_onnxruntime)(argv[2], inputs);
  std::ofstream(argv[3], std::ios::binary).write(static_cast<const char*>(run_once(run)), std::stol(argv[4]));
  run_once(run);
  run_once(run);
}
