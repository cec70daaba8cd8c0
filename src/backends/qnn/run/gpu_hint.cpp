#include "backends/qnn/run/gpu_hint.h"

#if __has_include(<GPU/QnnGpuContext.h>)
#include <GPU/QnnGpuContext.h>

const void* dragonet::qnn::gpu_hint(Performance performance) {
  // Qualcomm's open-source client numbers the hints in this order: high, normal, low.
  static const auto kHints = [] {
    std::array<QnnGpuContext_CustomConfig_t, 3> hints{};
    for (size_t i = 0; i < hints.size(); ++i) {
      hints[i].option = QNN_GPU_CONTEXT_CONFIG_OPTION_PERF_HINT;
      hints[i].perfHint = static_cast<QnnGpuContext_PerfHint_t>(i);
    }
    return hints;
  }();
  switch (performance) {
    case Performance::kDefault:
    case Performance::kNoVote: return nullptr;
    case Performance::kBurst:
    case Performance::kSustained:
    case Performance::kHighPerformance: return &kHints[0];
    case Performance::kBalanced:
    case Performance::kLowBalanced: return &kHints[1];
    default: return &kHints[2];
  }
}

#else

const void* dragonet::qnn::gpu_hint(Performance /*performance*/) { return nullptr; }

#endif
