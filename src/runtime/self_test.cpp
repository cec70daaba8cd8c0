#include "runtime/self_test.h"

#include "base/log.h"
#include "format/checksum.h"
#include "runtime/cache_folder.h"
#include "runtime/session.h"

namespace dragonet {
namespace {

constexpr std::string_view kPassed = "passed\n", kFailed = "failed: ";

Status run_probes(const std::shared_ptr<const Program>& program) {
  DGN_LET(const auto session, Session::create(program));
  for (size_t plan = 0; plan < program->variant().plans.size(); ++plan) DGN_TRY(session->run_probe(plan));
  return {};
}

std::string verdict_key(const Program& program) {
  const ProgramFile& file = program.file();
  return cat(checksum(file.bytes.span().first(std::min(file.bytes.size(), kProgramHeaderBytes))), " ",
             &program.variant() - file.program.variants.data(), " " DRAGONET_VERSION " ", program.environment());
}

std::string stored_verdict(const std::string& path) {
  const Result<Bytes> file = read_file(path);
  return file.ok() ? std::string(reinterpret_cast<const char*>(file->data()), file->size()) : "";
}

}  // namespace

Status self_test(const std::shared_ptr<const Program>& program, const BackendSettings& settings) {
  const bool is_forced = settings.self_test == SelfTest::kAlways;
  if (settings.self_test == SelfTest::kNever || (program->emulated() && !is_forced) ||
      std::ranges::all_of(program->variant().plans, [](const schema::Plan& plan) { return plan.probe.steps == 0; }))
    return {};
  const std::string key = verdict_key(*program);
  const std::string path = cache_path(settings.cache_dir, key, ".verdict");
  std::string verdict = is_forced ? "" : stored_verdict(path);
  if (verdict != kPassed && !verdict.starts_with(kFailed)) {
    Attempt attempt;
    DGN_TRY(attempt.begin(settings.cache_dir, key, "running its self-test"));
    const Status status = run_probes(program);
    // Only a right or wrong result is cached. Running out of memory says nothing about the variant, and a library's
    // error may not recur.
    if (!status.ok() && status.error().code() == ErrorCode::kOutOfMemory) {
      print_line(cat(program->variant().target, " runs without its self-test: ", status.error().message()));
      return {};
    }
    if (!status.ok() && status.error().code() != ErrorCode::kOutOfRange)
      return fail(ErrorCode::kBackend, "its self-test could not run: ", status.error().message());
    verdict = status.ok() ? cat(kPassed) : cat(kFailed, status.error().message());
    const Status stored = store_in_cache(path, std::as_bytes(std::span(verdict)));
    log_line(cat("The self-test of ", program->variant().target, stored.ok() ? " " : ", which cannot be cached, ",
                 status.ok() ? "passed" : "failed"));
  }
  if (verdict == kPassed) return {};
  return fail(ErrorCode::kBackend, "its self-test ", verdict, " on ", program->environment(),
              "; `dragonet doctor --device` writes a report for a bug");
}

}  // namespace dragonet
