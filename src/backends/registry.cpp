#include "backends/registry.h"

#include "backends/cpu/run/cpu_backend.h"
#include "backends/qnn/run/htp_backend.h"

namespace dragonet {

std::span<const Backend> built_in_backends() {
  static const Backend kBackends[] = {
#if defined(DRAGONET_CPU)
      cpu::kBackend,
#endif
      qnn::kHtpBackend,
  };
  return kBackends;
}

}  // namespace dragonet
