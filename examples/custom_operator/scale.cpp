// The kernel of example::scale(Tensor x, float factor). run.py builds it.
#include <dragonet/dragonet.h>

namespace {

const char* scale(void* /*state*/, const dragonet_tensor* inputs, size_t /*input_count*/,
                  const dragonet_tensor* outputs, size_t /*output_count*/) {
  if (inputs[0].dtype != DRAGONET_FLOAT32) return "example::scale takes only float32";
  const auto* x = static_cast<const float*>(inputs[0].data);
  const auto factor = static_cast<float>(*static_cast<const double*>(inputs[1].data));
  auto* y = static_cast<float*>(outputs[0].data);
  for (size_t i = 0; i < outputs[0].bytes / sizeof(float); ++i) y[i] = x[i] * factor;
  return nullptr;
}

constexpr dragonet_kernel kScale = {sizeof kScale, "example::scale", scale, nullptr};

}  // namespace

const dragonet_kernel* dragonet_library_kernel(size_t index) { return index == 0 ? &kScale : nullptr; }
