// dragonet-run's commands, and what they share. `dragonet --device` makes its own reports from theirs.
#pragma once

#include "arguments.h"
#include "report.h"
#include "runtime/session.h"

namespace dragonet::runner {

Result<Report> run(const Arguments& arguments);
Result<Report> bench(const Arguments& arguments);
Result<Report> profile(const Arguments& arguments);
Result<Report> chat(const Arguments& arguments);
Result<Report> embed(const Arguments& arguments);
Result<Report> transcribe(const Arguments& arguments);
Result<Report> doctor(const Arguments& arguments);
Result<Report> run_as_executorch(const Arguments& arguments);

Result<BackendSettings> settings_of(const Arguments& arguments);
Result<std::shared_ptr<const Program>> load_program(const std::string& path, const Arguments& arguments);
Result<std::shared_ptr<const Program>> load_program(const std::string& path, const LoadOptions& options);
// The one that the first argument names.
Result<std::shared_ptr<const Program>> load_program(const Arguments& arguments);
// It begins with the variant that ran, and why loading chose no other.
Report report_on(const Program& loaded, const std::string& target);
// The variant's; or with a warning "cpu", if the run was out of range for it.
std::string target_of_last_run(Session& session);
std::string instruction_set();
// Noise, or ones for integers. It is the same each time.
Result<Tensor> invent(const TensorType& type);

// A method, and the inputs that the other arguments name.
struct Call {
  int method = 0;
  std::vector<Tensor> tensors;
  std::vector<Input> inputs;
  bool is_made_up = false;

  // With `may_invent` and no files: noise, and ones for integers, since a zero would mask everything or divide.
  static Result<Call> of(const Program& program, const Arguments& arguments, bool may_invent);
  // Says whether the inputs are made up.
  void describe(Report& report) const;
};

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// `share` is from 0 to 1, and there is at least one value.
double quantile(std::vector<double> values, double share);

}  // namespace dragonet::runner
