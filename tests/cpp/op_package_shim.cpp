// Wraps Qualcomm's HTP library, REAL_LIBRARY, as if an op package gave it Example::Elu. A real package needs
// the SDK. test_targets.py builds this.
#include <dlfcn.h>

#include <string_view>

#include "backends/qnn/api/abi.h"

#if defined(REAL_LIBRARY)

namespace {

using namespace dragonet::qnn::abi;

Functions real;
bool registered;

Operator resolved(Operator op) {
  if (registered && std::string_view(op.package) == "Example") op.package = Operator().package;
  return op;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" Code QnnInterface_getProviders(const Provider* const** providers, uint32_t* count) {
  static Provider ours;
  static const Provider* const kList[] = {&ours};
  reinterpret_cast<GetProviders>(dlsym(dlopen(REAL_LIBRARY, RTLD_NOW), kProvidersSymbol))(providers, count);
  ours = ***providers;
  real = ours.functions;
  ours.functions.register_package = [](Handle, const char* path, const char* provider, const char* /*processor*/) {
    registered = std::string_view(path) == "libExample.so" && std::string_view(provider) == "ExampleProvider";
    return Code{registered ? 0U : 4006U};
  };
  ours.functions.validate = [](Handle backend, Operator op) { return real.validate(backend, resolved(op)); };
  ours.functions.add_operator = [](Handle graph, Operator op) { return real.add_operator(graph, resolved(op)); };
  *providers = kList;
  *count = 1;
  return 0;
}

#endif
