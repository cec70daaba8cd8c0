// The benchmark behind `dragonet bench`, `dragonet-run bench` and the app's benchmark screen.
#pragma once

#include "generate/language_model.h"
#include "measure/call.h"
#include "measure/memory_meter.h"
#include "measure/timing.h"

namespace dragonet::measure {

// A zero or an empty string means the default.
struct BenchOptions {
  std::string method;  // The default is the first method, a speech model's encoder, or a language model's whole reply.
  int64_t runs = 0;    // The exact number of timed runs after the first. If it is given, `seconds` is ignored.
  double seconds = 0;  // How long to keep running a method, which runs at least 3 times. The default is 3.
  int64_t prompt_tokens = 0, new_tokens = 0;  // These apply only to a language model.

  void fields(auto& field) {
    field("method", method);
    field("runs", runs);
    field("seconds", seconds);
    field("prompt_tokens", prompt_tokens);
    field("new_tokens", new_tokens);
  }
};

// Construct it just before loading the program, since the load's time and memory are part of the result. Then call
// `open` and `run`, once each.
class Bench {
 public:
  explicit Bench(BenchOptions options) : options_(std::move(options)) {}

  // Creates the session or the language model, and stops the load's clock. `threads` is only for the report.
  Status open(std::shared_ptr<const Program> program, int threads);
  // Returns the number of the method to be timed, for a caller that has input files. It fails for a language model.
  Result<int> method_for_inputs() const;
  // Times the program and returns the report. If `call` is null, the inputs are made up.
  Result<Tree::Map> run(const Call* call, Interruption* interruption = nullptr);

 private:
  Status time_method(const Call& call, Interruption* interruption, Tree::Map& report, Tree::Map& seconds);
  Status time_replies(Interruption* interruption, Tree::Map& report);

  BenchOptions options_;
  MemoryMeter memory_;
  Stopwatch since_start_;
  double load_seconds_ = 0;
  int64_t threads_ = 0, memory_bytes_ = 0;
  int method_ = 0;
  std::shared_ptr<const Program> program_;
  // Exactly one of these is set after `open`.
  std::unique_ptr<Session> session_;
  std::unique_ptr<llm::LanguageModel> model_;
};

}  // namespace dragonet::measure
