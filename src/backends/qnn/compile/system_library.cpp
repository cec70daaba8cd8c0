#include "backends/qnn/compile/system_library.h"

#include <dlfcn.h>

#include <bit>
#include <cstring>

namespace dragonet::qnn {
namespace {

constexpr uint32_t kNewestInfo = 3;

Result<const abi::SystemProvider*> open_system(const BackendSettings& settings) {
  DGN_LET(const Location location, locate("libQnnSystem.so", settings));
  void* library = dlopen(location.path.c_str(), RTLD_NOW | RTLD_LOCAL);
  using GetProviders = abi::Code (*)(const abi::SystemProvider* const** providers, uint32_t* count);
  const auto get_providers =
      reinterpret_cast<GetProviders>(library != nullptr ? dlsym(library, "QnnSystemInterface_getProviders") : nullptr);
  const abi::SystemProvider* const* providers = nullptr;
  uint32_t count = 0;
  if (get_providers == nullptr || get_providers(&providers, &count) != 0 || count == 0)
    return fail(ErrorCode::kUnavailable, "cannot start ", location.path, "; take QNN's libraries from one release");
  return providers[0];
}

}  // namespace

Result<BinaryFacts> read_binary(const Bytes& binary, const BackendSettings& settings) {
  DGN_LET(const abi::SystemProvider* const system, open_system(settings));
  abi::Handle reader = nullptr;
  const abi::BinaryInfo* info = nullptr;
  DGN_TRY(check(system->create(&reader), "start reading"));
  DGN_TRY(check(system->describe(reader, binary.data(), binary.size(), &info), "read the compiled code"));
  if (info->version > kNewestInfo) return fail(ErrorCode::kUnsupported, "a newer QNN describes the compiled code");
  BinaryFacts facts{.backend = info->backend, .qnn_version = version_of(info->build_id)};
  if (info->version < kNewestInfo) {
    facts.graphs = {info->earlier.graphs, info->earlier.graph_count};
    return facts;
  }
  facts.graphs = {info->third.graphs, info->third.graph_count};
  facts.soc_id = info->third.soc;
  if (facts.backend != abi::kHtpBackend) return facts;
  facts.architecture = info->third.hexagon != nullptr ? info->third.hexagon->architecture : 0;
  for (const abi::BinaryGraph& graph : facts.graphs) {
    if (graph.version != kNewestInfo || graph.needs == nullptr) continue;
    facts.spill_bytes = std::max(facts.spill_bytes, static_cast<int64_t>(graph.needs->spill_bytes));
    // The library gives bytes, where the header speaks of megabytes.
    const uint32_t vtcm = graph.needs->vtcm_size;
    facts.vtcm_megabytes = std::max(facts.vtcm_megabytes, vtcm >> 20U > 0 ? vtcm >> 20U : vtcm);
  }
  return facts;
}

Result<std::span<const abi::BinaryGraph>> compose_dlc(const Bytes& dlc, const Library& library, abi::Handle context,
                                                      const BackendSettings& settings) {
  DGN_LET(const abi::SystemProvider* const system, open_system(settings));
  abi::Handle handle = nullptr;
  DGN_TRY(check(system->open_dlc(nullptr, dlc.data(), dlc.size(), &handle), "read the DLC"));
  // The provider is passed by value, and grows from release to release. On x86-64 the two output pointers follow it on
  // the stack, wherever this release thinks that it ends. So every slot past the functions that composing needs holds
  // such a pointer, and the first one that the library writes through reveals the position.
  constexpr size_t kNeededSlots = 584 / 8;
  abi::ProviderCopy provider{};
  std::array<uintptr_t, provider.size() + 2> answers{};
  std::memcpy(static_cast<void*>(provider.data()),
              reinterpret_cast<const std::byte*>(&library.call()) - offsetof(abi::Provider, functions),
              8 * kNeededSlots);
  for (size_t slot = kNeededSlots; slot < provider.size(); ++slot) provider[slot] = &answers[slot];
  DGN_TRY(check(system->compose_dlc(handle, nullptr, 0, library.backend(), context, provider, 1,
                                    &answers[provider.size()], &answers.back()),
                "compose the DLC's graphs"));
  const auto* answer = std::find_if(answers.begin(), answers.end() - 1, [](uintptr_t word) { return word != 0; });
  DGN_REQUIRE(answer != answers.end() - 1, "the DLC has no graph");
  return std::span(std::bit_cast<const abi::BinaryGraph*>(answer[0]), answer[1]);
}

}  // namespace dragonet::qnn
