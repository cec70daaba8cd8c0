#include "base/record.h"
#include "commands.h"

namespace dragonet::runner {
namespace {

using Events = std::vector<Profile::Event>;

// The mean time of a run, by one of its events' fields.
std::string table(const std::vector<Events>& runs, std::string Profile::Event::* key, const char* title, int64_t most) {
  std::map<std::string, double> totals;
  double whole = 0;
  for (const Events& events : runs) {
    for (const Profile::Event& event : events) {
      totals[(event.*key).empty() ? "(model)" : event.*key] += event.seconds;
      whole += event.seconds;
    }
  }
  std::multimap<double, std::string, std::greater<>> slowest_first;
  for (const auto& [name, seconds] : totals) slowest_first.emplace(seconds, name);
  std::string text = cat("        ms   share  ", title, "\n");
  for (const auto& [seconds, name] : slowest_first) {
    if (most-- == 0) break;
    text += cat(fixed(seconds * 1000 / static_cast<double>(runs.size()), 3, 10),
                fixed(whole > 0 ? 100 * seconds / whole : 0, 1, 7), "%  ", name, "\n");
  }
  return text;
}

}  // namespace

Result<Report> profile(const Arguments& arguments) {
  DGN_LET(const auto program, load_program(arguments));
  DGN_LET(const Call call, Call::of(*program, arguments, true));
  DGN_LET(const int64_t count, arguments.integer("--runs", program->emulated() ? 1 : 10));
  DGN_LET(const int64_t most, arguments.integer("--top", 20));
  DGN_LET(const auto session, Session::create(program));
  if (!program->emulated()) DGN_TRY(session->run(call.method, call.inputs));
  std::vector<Events> runs;
  while (std::ssize(runs) < count) {
    session->reset();
    DGN_TRY(session->run(call.method, call.inputs, {.profiling = Profiling::kDetailed}));
    runs.push_back(session->profile());
  }
  Report report = report_on(*program, target_of_last_run(*session));
  call.describe(report);
  report.add("runs", to_tree(runs));
  report.text += cat(table(runs, &Profile::Event::op, "operator", most), "\n",
                     table(runs, &Profile::Event::module, "module", most));
  return report;
}

}  // namespace dragonet::runner
