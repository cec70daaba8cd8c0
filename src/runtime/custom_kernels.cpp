#include "runtime/custom_kernels.h"

#include <dlfcn.h>

#include "base/fork.h"

namespace dragonet {
namespace {

struct Registered {
  BriefMutex mutex;
  std::vector<CustomKernel> kernels;
};

Registered& registered() {
  static Registered instance;
  return instance;
}

bool is_whole(const dragonet_kernel& kernel) {
  return kernel.struct_size >= sizeof kernel && kernel.name != nullptr && kernel.run != nullptr;
}

}  // namespace

void describe_for_c(const TensorType& type, dragonet_tensor& tensor) {
  tensor.dtype = static_cast<dragonet_dtype>(type.dtype);
  tensor.rank = type.rank();
  std::ranges::copy(type.shape, tensor.shape);
}

Status CustomKernel::add(const dragonet_kernel& kernel) {
  DGN_REQUIRE(is_whole(kernel), "a kernel needs its struct_size, a name and a function");
  const std::scoped_lock lock(registered().mutex);
  registered().kernels.insert(registered().kernels.begin(), CustomKernel(kernel));
  return {};
}

Result<CustomKernel> CustomKernel::find(const std::string& name, const std::vector<std::string>& libraries) {
  for (const std::string& path : libraries) {
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) return fail(ErrorCode::kUnavailable, "cannot load the kernel library: ", dlerror());
    const auto kernel_at =
        reinterpret_cast<decltype(&dragonet_library_kernel)>(dlsym(library, "dragonet_library_kernel"));
    if (kernel_at == nullptr) {
      return fail(ErrorCode::kUnavailable, path,
                  " does not define dragonet_library_kernel, which dragonet/dragonet.h describes");
    }
    for (size_t i = 0; const dragonet_kernel* kernel = kernel_at(i); ++i) {
      if (is_whole(*kernel) && name == kernel->name) return CustomKernel(*kernel);
    }
  }
  const std::scoped_lock lock(registered().mutex);
  const auto found = std::ranges::find(registered().kernels, name, &CustomKernel::name_);
  if (found != registered().kernels.end()) return *found;
  return fail(ErrorCode::kUnavailable, "the custom operator ", name,
              " has no kernel; name the library that has it in kernel_libraries");
}

Status CustomKernel::run(Views inputs, Views outputs, std::byte* scratch) const {
  auto* const tensors = reinterpret_cast<dragonet_tensor*>(scratch);
  dragonet_tensor* next = tensors;
  for (const Views views : {inputs, outputs}) {
    for (const TensorView& view : views) {
      *next = {.struct_size = sizeof *next, .data = view.data, .bytes = static_cast<size_t>(view.type.bytes())};
      describe_for_c(view.type, *next++);
    }
  }
  const char* error = run_(state_, tensors, inputs.size(), tensors + inputs.size(), outputs.size());
  DGN_REQUIRE(error == nullptr, error);
  return {};
}

}  // namespace dragonet
