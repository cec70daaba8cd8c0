#include <sys/stat.h>

#include <cerrno>
#include <cmath>
#include <numeric>

#include "array_files.h"
#include "base/file.h"
#include "base/record.h"
#include "calls.h"
#include "commands.h"
#include "input_guard.h"
#include "measure/timing.h"

namespace dragonet::runner {
namespace {

Tree summarize(const std::string& name, const TensorView& tensor, std::string& text) {
  Tree::Map summary = {{"name", name}, {"dtype", to_tree(tensor.type.dtype)}, {"shape", to_tree(tensor.shape())}};
  text += cat("  ", name, ": ", tensor.type);
  const int64_t count = tensor.type.elements();
  double least = kInfinity, most = -kInfinity, total = 0;
  for (int64_t i = 0; i < count; ++i) {
    least = std::min(least, tensor.get(i));
    most = std::max(most, tensor.get(i));
    total += tensor.get(i);
  }
  if (count > 0) {
    const double mean = total / static_cast<double>(count);
    summary.insert(summary.end(), {{"min", least}, {"mean", mean}, {"max", most}});
    text += cat("  min ", least, ", mean ", mean, ", max ", most);
  }
  text += '\n';
  return summary;
}

// Adds the best classes to the report, if the program has a label for each score.
void add_top_classes(const Program& program, const TensorView& scores, Report& report) {
  constexpr int64_t kShown = 5;
  const Tree* given = program.file().program.metadata.find("labels");
  const auto labels = parse<std::vector<std::string>>(given != nullptr ? *given : Tree());
  if (!labels.ok() || labels->empty() || std::ssize(*labels) != scores.type.elements()) return;
  std::vector<int64_t> order(labels->size());
  std::iota(order.begin(), order.end(), 0);
  const auto lowness = [&](int64_t i) { return std::isnan(scores.get(i)) ? kInfinity : -scores.get(i); };
  std::ranges::stable_sort(order, {}, lowness);
  Tree::List top;
  for (const int64_t i : std::span(order).first(std::min(kShown, std::ssize(order)))) {
    top.emplace_back(Tree::Map{{"index", i}, {"label", (*labels)[i]}, {"score", scores.get(i)}});
    report.text += cat(fixed(scores.get(i), 3, 12), "  ", (*labels)[i], "\n");
  }
  report.add("top", top);
}

}  // namespace

Result<Report> run(const Arguments& arguments) {
  DGN_LET(const auto program, load_program(arguments));
  DGN_LET(const int method, method_of(*program, arguments));
  DGN_LET(const Call call, read_call(*program, method, arguments));
  const std::string folder = arguments.text("--output");
  const auto path_of = [&](size_t output) { return cat(folder, "/output_", output, ".npy"); };
  const InputGuard guard(arguments);
  for (size_t i = 0; i < program->methods()[call.method].outputs.size() && !folder.empty(); ++i)
    DGN_TRY(guard.expect_new(path_of(i)));
  if (arguments.has("--output") && mkdir(folder.c_str(), 0777) != 0 && errno != EEXIST)
    return system_error(cat("cannot make the folder ", folder));
  DGN_LET(const auto session, Session::create(program));
  const measure::Stopwatch watch;
  DGN_LET(const std::vector<Tensor> outputs, session->run(call.method, call.inputs));
  const double seconds = watch.seconds();

  const std::string target = target_of_last_run(*session);
  Report report = report_on(*program, target);
  report.add("seconds", seconds);
  report.text += cat("Ran on ", target, " in ", fixed(seconds * 1000, 1), " ms\n");
  Tree::List summaries;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!folder.empty()) DGN_TRY(write_npy(path_of(i), outputs[i].view()));
    summaries.push_back(summarize(program->methods()[call.method].outputs[i].name, outputs[i].view(), report.text));
  }
  report.add("outputs", summaries);
  if (!outputs.empty()) add_top_classes(*program, outputs[0].view(), report);
  return report;
}

}  // namespace dragonet::runner
