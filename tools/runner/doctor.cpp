#include <cmath>

#include "backends/qnn/api/library.h"
#include "commands.h"
#include "measure/call.h"
#include "measure/facts.h"

namespace dragonet::runner {
namespace {

// Adds the facts from which `dragonet doctor --device` compiles its graphs.
Result<std::string> describe_npu(const BackendSettings& settings, const std::string& soc, Report& report) {
  DGN_LET(qnn::Library* const library, qnn::Library::open(qnn::Processor::kNpu, settings));
  report.add("qnn_version", library->version());
  const std::string version = cat("QNN ", library->version(), " from ", library->location().path);
  if (qnn::kEmulated) return cat("the emulator of ", version);
  const auto lock = library->lock();
  DGN_LET(const qnn::Npu npu, library->real_npu(soc));
  // Creating the device is what loads Qualcomm's Stub and Skel libraries.
  DGN_TRY(library->device(nullptr, npu.architecture));
  report.add("npu_target", npu.target());
  return cat("Hexagon v", npu.architecture, " with ", npu.vtcm_megabytes, " MB of VTCM, through ", version,
             "; its target is ", npu.describe_targets());
}

// Returns the worst output's SQNR against the CPU's. It is clamped because JSON has no infinity.
Result<double> decibels_against(Session& cpu, Session& accelerator, int method) {
  constexpr double kMostDecibels = 200;
  DGN_LET(const measure::Call call, measure::Call::made_up(cpu.program(), method));
  DGN_LET(const std::vector<Tensor> expected, cpu.run(method, call.inputs));
  DGN_LET(const std::vector<Tensor> actual, accelerator.run(method, call.inputs));
  if (const std::string reason = accelerator.fallback_reason(); !reason.empty()) return invalid(reason);
  double least = kMostDecibels;
  for (size_t i = 0; i < expected.size(); ++i) {
    DGN_REQUIRE(expected[i].type == actual[i].type, "the accelerator gives ", actual[i].type, " where the CPU gives ",
                expected[i].type);
    double signal = 0;
    double noise = 0;
    for (int64_t at = 0; at < expected[i].type.elements(); ++at) {
      signal += std::pow(expected[i].view().get(at), 2);
      noise += std::pow(expected[i].view().get(at) - actual[i].view().get(at), 2);
    }
    const double decibels = noise == 0 ? kMostDecibels : 10 * std::log10(signal / noise);
    least = std::min(least, std::isfinite(decibels) ? decibels : -kMostDecibels);
  }
  return least;
}

Result<Report> compare_with_cpu(const std::string& path, const Arguments& arguments, BackendSettings settings) {
  DGN_REQUIRE(arguments.has("--target"), "give --target, to name the variant to compare with the CPU's");
  // The self-test is off because a wrong variant must load, so that the report can show which methods are wrong.
  settings.self_test = SelfTest::kNever;
  DGN_LET(const auto reference, load_program(path, LoadOptions{"cpu", settings}));
  DGN_LET(const auto program, load_program(path, LoadOptions{arguments.text("--target"), settings}));
  DGN_LET(const auto cpu, Session::create(reference));
  DGN_LET(const auto accelerator, Session::create(program));
  Report report = report_on(*program, program->variant().target);
  report.add("environment", program->environment());
  Tree::List methods;
  for (int method = 0; method < std::ssize(program->methods()); ++method) {
    const std::string& name = program->methods()[method].name;
    const Result<double> decibels = decibels_against(*cpu, *accelerator, method);
    methods.emplace_back(decibels.ok() ? Tree::Map{{"name", name}, {"sqnr_db", *decibels}}
                                       : Tree::Map{{"name", name}, {"failure", decibels.error().message()}});
    report.row(name, decibels.ok() ? cat(*decibels, " dB") : decibels.error().message());
    report.ok &= decibels.ok();
  }
  report.add("methods", methods);
  return report;
}

}  // namespace

Result<Report> doctor(const Arguments& arguments) {
  DGN_LET(const BackendSettings settings, settings_of(arguments));
  DGN_REQUIRE(arguments.positionals().size() <= 1, "doctor takes one file at most");
  if (!arguments.positionals().empty()) return compare_with_cpu(arguments.positionals()[0], arguments, settings);
  Report report;
  Tree::List checks;
  const auto note = [&](const char* name, const Result<std::string>& found) {
    const std::string& detail = found.ok() ? *found : found.error().message();
    checks.emplace_back(Tree::Map{{"name", name}, {"ok", found.ok()}, {"detail", detail}});
    report.row(cat(found.ok() ? "ok       " : "PROBLEM  ", name), detail);
    report.ok &= found.ok();
  };
  const std::string soc = qnn::detect_soc("");
  note("dragonet-run", DRAGONET_VERSION);
  note("system", qnn::detect_system_build(""));
  note("CPU", cat(measure::instruction_set(), " kernels, ", available_cores(), " cores"));
  note("SoC", soc.empty() ? "no Snapdragon is named here" : soc);
  note("NPU", describe_npu(settings, soc, report));
  report.add("ok", report.ok);
  report.add("checks", checks);
  return report;
}

}  // namespace dragonet::runner
