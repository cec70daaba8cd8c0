#include "backends/compile/targets.h"

#include <numeric>
#include <optional>
#include <set>

#include "backends/cpu/compile/cpu_compiler.h"
#include "backends/qnn/compile/imported.h"
#include "backends/qnn/compile/qnn_compiler.h"
#include "base/record.h"

namespace dragonet {
namespace {

// Returns the edit distance, ignoring case. Swapping two neighbouring letters counts as one edit.
size_t edit_distance(std::string_view a, std::string_view b) {
  const auto same = [&](size_t i, size_t j) { return equal_ignoring_case(a.substr(i - 1, 1), b.substr(j - 1, 1)); };
  std::vector<std::vector<size_t>> edits(a.size() + 1, std::vector<size_t>(b.size() + 1));
  std::iota(edits[0].begin(), edits[0].end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    edits[i][0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      edits[i][j] = std::min({edits[i - 1][j] + 1, edits[i][j - 1] + 1, edits[i - 1][j - 1] + (same(i, j) ? 0 : 1)});
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j))
        edits[i][j] = std::min(edits[i][j], edits[i - 2][j - 2] + 1);
    }
  }
  return edits.back().back();
}

// Explains a name such as "v99-2mb", which describes an NPU but gives QNN no SoC to compile for.
std::optional<Error> unknown_hexagon(std::string_view name) {
  const std::string_view npu = name.substr(0, name.find(':'));
  if (qnn::find_soc(cat(npu, "-id1")) == nullptr) return std::nullopt;
  std::set<uint32_t> versions;
  for (const qnn::Soc& soc : qnn::known_socs()) versions.insert(soc.architecture);
  return invalid("the target '", name, "' has a Hexagon version that Dragonet does not know; it knows ",
                 join(versions, ", ", [](uint32_t version) { return cat("v", version); }),
                 ". Another version needs QNN's number for the SoC, as in ", npu,
                 "-id120, and a QNN that knows that SoC; `dragonet doctor --device` gives the whole name");
}

Error unknown_target(std::string_view name) {
  if (const std::optional<Error> error = unknown_hexagon(name)) return *error;
  constexpr size_t kMostEdits = 2;
  constexpr size_t kLongestName = 32;
  const std::vector<std::string> names = target_names();
  const auto distance = [&](const std::string& known) { return edit_distance(name.substr(0, kLongestName), known); };
  const size_t least = distance(*std::ranges::min_element(names, {}, distance));
  std::vector<std::string> closest;
  std::ranges::copy_if(names, std::back_inserter(closest), [&](const auto& known) { return distance(known) == least; });
  // With nothing close, a common phone's SoC at least shows what a target looks like.
  const bool close = least <= kMostEdits && name.size() > kMostEdits + 1;
  return invalid(
      name.empty() ? "the target is empty" : cat("the target '", name, "' is unknown"), "; did you mean ",
      close ? join(closest, " or ") : "SM8650", "? The targets are ", join(names),
      ", and any of those SoCs followed by ':gpu'. Name another Snapdragon by its NPU's version, its VTCM and whether "
      "it has fp16, as in v73-2mb or v75-8mb-fp16; `dragonet doctor --device` gives that name");
}

Result<Target> gpu_target(const qnn::Soc& soc, std::string_view precision, const Runner& runner,
                          const qnn::CompilerOptions& options) {
  const std::string name = cat(soc.name, ":gpu");
  DGN_LET(const Precision wanted, Precision::parse(precision.empty() ? "fp16" : precision));
  if (wanted.is_integer())
    return fail(ErrorCode::kUnsupported, name, " has no precision '", precision, "'; use 'fp16', 'hybrid' or 'fp32'");
  DGN_LET(const auto own, parse<qnn::GpuPrecision>(std::string(wanted.name())));
  return Target{name,
                wanted,
                cpu::make_compiler(),
                qnn::make_gpu_compiler(soc, own, runner, options),
                own != qnn::GpuPrecision::kFloat32,
                false};
}

Result<Precision> without_hybrid(std::string_view precision) {
  DGN_LET(const Precision wanted, Precision::parse(precision));
  DGN_REQUIRE(!wanted.hybrid, "only a GPU target, such as 'SM8650:gpu', has the precision 'hybrid'; use 'fp16'");
  return wanted;
}

}  // namespace

std::vector<std::string> target_names() {
  std::vector<std::string> names = {"cpu"};
  for (const qnn::Soc& soc : qnn::known_socs()) names.emplace_back(soc.name);
  return names;
}

bool has_decoder_features(std::string_view name) {
  const qnn::Soc* soc = qnn::find_soc(name);
  return soc != nullptr && soc->architecture >= 73;
}

Result<Target> make_target(std::string_view name, std::string_view precision, const Runner& runner,
                           const TargetOptions& options) {
  if (equal_ignoring_case(name, "cpu")) {
    DGN_LET(const Precision wanted, without_hybrid(precision.empty() ? "fp32" : precision));
    return Target{"cpu", wanted, cpu::make_compiler()};
  }
  const size_t colon = name.find(':');
  const qnn::Soc* soc = qnn::find_soc(name.substr(0, colon));
  if (soc == nullptr) return unknown_target(name);
  const std::string_view backend = colon == std::string_view::npos ? "npu" : name.substr(colon + 1);
  if (equal_ignoring_case(backend, "gpu")) return gpu_target(*soc, precision, runner, options.qnn);
  DGN_REQUIRE(equal_ignoring_case(backend, "npu") || equal_ignoring_case(backend, "htp"), "the backend of the target '",
              name, "' is ", backend.empty() ? "empty" : "unknown", "; use ", soc->name, ":gpu, or for the NPU ",
              soc->name, ", ", soc->name, ":npu or ", soc->name, ":htp");
  if (options.general.precompiled)
    return Target{std::string(soc->name), {}, cpu::make_compiler(), qnn::make_import_compiler(*soc)};
  DGN_LET(const Precision wanted, without_hybrid(!precision.empty() ? precision : (soc->has_fp16 ? "fp16" : "int8")));
  if (wanted.activations > (soc->has_fp16 ? Activations::kFp16 : Activations::kInt16)) {
    return fail(ErrorCode::kUnsupported, soc->name, "'s NPU has no precision '", precision, "'; use ",
                soc->has_fp16 ? "'fp16', or " : "", "'int8' or 'w8a16' with calibration");
  }
  return Target{std::string(soc->name), wanted, cpu::make_compiler(),
                qnn::make_htp_compiler(*soc, runner, options.qnn, options.general.is_hurried()), soc->has_fp16};
}

}  // namespace dragonet
