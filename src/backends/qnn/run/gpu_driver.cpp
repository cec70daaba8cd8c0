#include "backends/qnn/run/gpu_driver.h"

#include <dlfcn.h>

#include <array>
#include <cstdint>

namespace dragonet::qnn {
namespace {

// Qualcomm's library has loaded OpenCL by now, though perhaps not into the global scope. It stays loaded.
void* opencl_function(const char* name) {
  void* function = dlsym(RTLD_DEFAULT, name);
  for (const char* file : {"libOpenCL.so", "libOpenCL.so.1"}) {
    if (void* library = function == nullptr ? dlopen(file, RTLD_NOW | RTLD_LOCAL) : nullptr)
      function = dlsym(library, name);
  }
  return function;
}

}  // namespace

std::string gpu_driver_version() {
  constexpr uint64_t kGpuType = 1U << 2U;
  constexpr uint32_t kDriverVersion = 0x102d;
  const auto platforms =
      reinterpret_cast<int32_t (*)(uint32_t, void**, uint32_t*)>(opencl_function("clGetPlatformIDs"));
  const auto devices =
      reinterpret_cast<int32_t (*)(void*, uint64_t, uint32_t, void**, uint32_t*)>(opencl_function("clGetDeviceIDs"));
  const auto describe =
      reinterpret_cast<int32_t (*)(void*, uint32_t, size_t, void*, size_t*)>(opencl_function("clGetDeviceInfo"));
  void* platform = nullptr;
  void* device = nullptr;
  std::array<char, 1024> version{};
  const bool knows = platforms != nullptr && devices != nullptr && describe != nullptr &&
                     platforms(1, &platform, nullptr) == 0 && devices(platform, kGpuType, 1, &device, nullptr) == 0 &&
                     describe(device, kDriverVersion, version.size() - 1, version.data(), nullptr) == 0;
  return knows ? version.data() : "";
}

}  // namespace dragonet::qnn
