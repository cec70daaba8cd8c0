#include "calls.h"
#include "commands.h"
#include "measure/profiler.h"

namespace dragonet::runner {
namespace {

std::string timing_table(const Tree& result, const char* key, const char* title, int64_t most_rows) {
  const double total = field_of<double>(result, "seconds");
  const std::span rows = field_of<Tree::List>(result, key);
  std::string text = cat("        ms   share  ", title, "\n");
  for (const Tree& row : rows.first(std::min<size_t>(rows.size(), most_rows))) {
    const double seconds = field_of<double>(row, "seconds");
    text += cat(fixed(seconds * 1000, 3, 10), fixed(total > 0 ? 100 * seconds / total : 0, 1, 7), "%  ",
                field_of<std::string>(row, "name"), "\n");
  }
  return text;
}

}  // namespace

Result<Report> profile(const Arguments& arguments) {
  DGN_LET(const int64_t runs, arguments.integer("--runs", 0));
  DGN_LET(const int64_t depth, arguments.integer("--depth", INT64_MAX));
  DGN_LET(const int64_t top, arguments.integer("--top", 20));
  DGN_LET(const auto program, load_program(arguments));
  const bool is_chosen = arguments.has("--method") || has_input_files(arguments);
  DGN_LET(const int method, is_chosen ? method_of(*program, arguments) : measure::method_to_profile(*program));
  DGN_LET(const Call call,
          has_input_files(arguments) ? read_call(*program, method, arguments) : Call::made_up(*program, method));
  DGN_LET(const Tree result, measure::profile_call(program, call, runs, depth));
  Report report = report_on_measurement(*program, result);
  report.add("top", top);
  report.text += cat("The method is ", program->methods()[method].name, ".\n");
  report.text +=
      cat(timing_table(result, "operators", "operator", top), "\n", timing_table(result, "modules", "module", top));
  return report;
}

}  // namespace dragonet::runner
