// The kernels of users' own operators, which they write against the C API.
#pragma once

#include <string>
#include <vector>

#include "base/tensor.h"
#include "dragonet/dragonet.h"

namespace dragonet {

class CustomKernel {
 public:
  // Looks in `libraries`, which stay loaded, and then among the registered kernels.
  static Result<CustomKernel> find(const std::string& name, const std::vector<std::string>& libraries);
  // Registers a kernel for every program that loads later.
  static Status add(const dragonet_kernel& kernel);

  static int64_t scratch_bytes(size_t tensors) { return static_cast<int64_t>(tensors * sizeof(dragonet_tensor)); }
  Status run(Views inputs, Views outputs, std::byte* scratch) const;

 private:
  explicit CustomKernel(const dragonet_kernel& kernel) : name_(kernel.name), run_(kernel.run), state_(kernel.state) {}

  std::string name_;
  dragonet_kernel_function run_;
  void* state_;
};

// Sets the dtype, rank and shape of `tensor`.
void describe_for_c(const TensorType& type, dragonet_tensor& tensor);

}  // namespace dragonet
