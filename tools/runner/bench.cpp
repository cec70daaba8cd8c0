#include "measure/bench.h"

#include "calls.h"
#include "commands.h"

namespace dragonet::runner {
namespace {

Result<measure::BenchOptions> bench_options(const Arguments& arguments) {
  measure::BenchOptions options{arguments.text("--method")};
  DGN_LET(options.runs, arguments.integer("--runs", 0));
  DGN_LET(options.seconds, arguments.real("--seconds", 0));
  DGN_REQUIRE(options.seconds > 0 || !arguments.has("--seconds"), "--seconds must be above 0");
  DGN_LET(options.prompt_tokens, arguments.integer("--prompt-tokens", 0));
  DGN_LET(options.new_tokens, arguments.integer("--new-tokens", 0));
  return options;
}

void add_bench_rows(const Tree& result, Report& report) {
  const auto milliseconds = [](double seconds) { return cat(fixed(seconds * 1000, 2), " ms"); };
  const auto speed = [&](const char* key) { return cat(fixed(field_of<double>(result, key), 1), " tokens/s"); };
  constexpr std::array<std::pair<const char*, const char*>, 6> kTimes = {{{"load", "load"},
                                                                          {"first_run", "first run"},
                                                                          {"median", "median"},
                                                                          {"p90", "90th percentile"},
                                                                          {"p99", "99th percentile"},
                                                                          {"slowest", "slowest"}}};
  for (const auto& [key, name] : kTimes) {
    if (const Tree* seconds = result.find("seconds")->find(key)) report.row(name, milliseconds(*seconds->as<double>()));
  }
  if (result.find("prompt_tokens") != nullptr) {
    report.row("time to first token", milliseconds(field_of<double>(result, "first_token_seconds")));
    report.row(cat("prefill, ", field_of<int64_t>(result, "prompt_tokens"), " tokens"),
               speed("prefill_tokens_per_second"));
    report.row(cat("decode, ", field_of<int64_t>(result, "new_tokens"), " tokens"), speed("decode_tokens_per_second"));
  }
  report.row("peak memory", cat(fixed(static_cast<double>(field_of<int64_t>(result, "peak_bytes")) / 1e6, 1), " MB"));
}

}  // namespace

Result<Report> bench(const Arguments& arguments) {
  DGN_LET(const BackendSettings settings, settings_of(arguments));
  DGN_LET(const measure::BenchOptions options, bench_options(arguments));
  measure::Bench bench(options);
  DGN_LET(const auto program, load_program(arguments));
  DGN_TRY(bench.open(program, settings.threads));
  std::optional<Call> call;
  if (has_input_files(arguments)) {
    DGN_LET(const int method, bench.method_for_inputs());
    DGN_LET(call, read_call(*program, method, arguments));
  }
  DGN_LET(const Tree result, bench.run(call ? &*call : nullptr));
  Report report = report_on_measurement(*program, result);
  const int64_t runs = field_of<int64_t>(result, "runs");
  report.text += cat(runs, runs == 1 ? " run on " : " runs on ", field_of<std::string>(result, "target"), ", with ",
                     field_of<std::string>(result, "instruction_set"), " kernels; threads: ", settings.threads, "\n");
  add_bench_rows(result, report);
  return report;
}

}  // namespace dragonet::runner
