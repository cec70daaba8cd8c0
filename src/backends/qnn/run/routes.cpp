#include "backends/qnn/run/routes.h"

#include "backends/qnn/run/gpu_driver.h"

namespace dragonet::qnn {
namespace {

// An x86-64 machine emulates, unless a test has given it the system files of a phone.
bool emulates(const std::string& soc_here) { return kEmulated && soc_here.empty(); }

Result<Route> emulator_route(const Soc& soc, const BackendSettings& settings) {
  DGN_LET(Library* const library, Library::open(Processor::kNpu, settings));
  return Route{library, &soc, Npu::of(soc), false, settings.cache_dir, nullptr, true, "the emulator"};
}

Result<Route> real_npu_route(const std::string& soc_here, const BackendSettings& settings) {
  DGN_LET(Library* const library, Library::open(Processor::kNpu, settings));
  const auto lock = library->lock();
  DGN_LET(const Npu npu, library->real_npu(soc_here));
  return Route{
      library, nullptr, npu, false, settings.cache_dir, nullptr, true, detect_system_build(settings.system_root)};
}

// Whether the data needs fp16 on an NPU without it. Preparing cannot fix that, and on an SM8350 Qualcomm's validator
// does not notice. The ports reveal a file that was compiled in fp16 for such a SoC, which version 1 of the format
// allows.
bool lacks_fp16_for(const BackendData& data, const Route& route) {
  bool uses_fp16 = false;
  for (const GraphData& graph : data.graphs) {
    for (const auto* ports : {&graph.inputs, &graph.outputs}) {
      for (const Port& port : *ports) uses_fp16 |= port.element == Element::kFloat16 && port.given_element == 0;
    }
  }
  for (const GraphSpec& list : data.lists)
    uses_fp16 |= std::ranges::count(list.tensors, Element::kFloat16, &TensorSpec::element) > 0;
  return uses_fp16 && !route.npu.has_fp16 && route.emulated == nullptr;
}

// Returns why the file's compiled code cannot be loaded, with the way out, or "" if it can be.
std::string obstacle(const BackendData& data, const Soc& soc, const Route& route) {
  if (lacks_fp16_for(data, route)) {
    return cat("it computes in fp16, which the NPU of this ", route.npu.name, " lacks; compile for ", route.npu.name,
               " in 'int8' or 'w8a16', or for ", route.npu.name, ":gpu");
  }
  if (const std::string mismatch = route.npu.mismatch(soc); !mismatch.empty())
    return cat(mismatch, "; add the target ", route.npu.describe_targets(), ", or compile with online_prepare=True");
  if (route.library != nullptr && route.library->is_older_than(data.qnn_version)) {
    return cat("it was compiled with QNN ", data.qnn_version, ", and this is the older ", route.library->version(),
               "; upgrade the libraries, or compile with these");
  }
  if (kEmulated && route.emulated != nullptr && data.lists.empty() &&
      std::ranges::any_of(data.contexts, &ContextData::shares_weights)) {
    return "its methods or shapes share their weights, and Qualcomm's emulator cannot load such code, though a "
           "Snapdragon can; to run the file on x86-64, compile it with share_weights=False";
  }
  return "";
}

std::string soc_of(const Tree& data) {
  const Tree* name = data.find("soc");
  return name != nullptr && name->as<std::string>() != nullptr ? *name->as<std::string>() : "";
}

}  // namespace

Result<Route> npu_route(const BackendData& data, const BackendSettings& settings) {
  const Soc* soc = find_soc(data.soc);
  if (soc == nullptr) return fail(ErrorCode::kUnsupported, "the SoC '", data.soc, "' is unknown");
  if (settings.online_prepare && data.lists.empty())
    return fail(ErrorCode::kUnsupported, "online_prepare needs a file that was compiled with online_prepare=True");
  const std::string here = detect_soc(settings.system_root);
  // A wrong SoC can often be detected without starting the library.
  if (const Soc* known = find_soc(here); known != nullptr && data.lists.empty()) {
    if (const std::string why = obstacle(data, *soc, {.npu = Npu::of(*known)}); !why.empty())
      return fail(ErrorCode::kUnavailable, why);
  }
  DGN_LET(Route route, emulates(here) ? emulator_route(*soc, settings) : real_npu_route(here, settings));
  const std::string why = obstacle(data, *soc, route);
  if (!why.empty() && (data.lists.empty() || lacks_fp16_for(data, route))) return fail(ErrorCode::kUnavailable, why);
  route.prepares = !why.empty() || settings.online_prepare ||
                   std::ranges::any_of(data.contexts, [](const ContextData& context) { return context.binary < 0; });
  return route;
}

Result<Route> gpu_route(const BackendData& data, const BackendSettings& settings) {
  DGN_REQUIRE(!data.lists.empty(), "the GPU's graphs have no operator lists");
  const std::string here = detect_soc(settings.system_root);
  Route route{.npu = {here}, .cache_dir = settings.cache_dir};
  if (emulates(here)) {
    DGN_LET(route, emulator_route(*find_soc(gpu_stand_in(data.gpu_precision)), settings));
    // v68 lacks a few operators in fp32. Later NPUs accept them, and compute them in fp16.
    if (data.gpu_precision == GpuPrecision::kFloat32)
      route.second_choice = find_soc(gpu_stand_in(GpuPrecision::kFloat16));
  } else {
    DGN_LET(route.library, Library::open(Processor::kGpu, settings));
    route.driver = cat(detect_system_build(settings.system_root), " and the driver '", gpu_driver_version(), "'");
  }
  route.prepares = true;
  return route;
}

bool take_next_route(Route& route, const BackendData& data) {
  if (kEmulated && route.second_choice != nullptr) {
    route.emulated = std::exchange(route.second_choice, nullptr);
    route.npu = Npu::of(*route.emulated);
    return true;
  }
  if (route.emulated != nullptr || data.lists.empty()) return false;
  if (!std::exchange(route.prepares, true)) return true;
  // Qualcomm promises weight sharing only for code that is compiled on a workstation.
  return std::exchange(route.may_share, false) && std::ranges::any_of(data.contexts, &ContextData::shares_weights);
}

Fit fit_by_name(const Tree& data, const BackendSettings& settings) {
  if (detect_soc(settings.system_root) == soc_of(data)) return {};
  return {Fit::kRunsAsItIs, "another variant was made for this very SoC"};
}

Fit npu_fit(const Tree& data, const BackendSettings& settings) {
  const Soc* soc = find_soc(soc_of(data));
  const std::string here = detect_soc(settings.system_root);
  const Soc* known = find_soc(here);
  const Result<Route> route = known != nullptr ? Route{.npu = Npu::of(*known)} : real_npu_route(here, settings);
  if (soc == nullptr || !route.ok()) return {Fit::kOther, route.ok() ? "its SoC is unknown" : route.error().message()};
  const std::string mismatch = route->npu.mismatch(*soc);
  if (mismatch.empty()) return fit_by_name(data, settings);
  const Tree* lists = data.find("lists");
  const bool has_lists = lists != nullptr && lists->as<Tree::List>() != nullptr && !lists->as<Tree::List>()->empty();
  return {has_lists ? Fit::kOncePrepared : Fit::kOther, mismatch};
}

}  // namespace dragonet::qnn
