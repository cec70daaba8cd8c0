#pragma once

#include "compiler/fault_finder.h"
#include "compiler/trace.h"
#include "format/schema.h"

namespace dragonet {

enum class CheckLevel {
  kNone,
  kQuick,  // Whole, unless emulation would take long.
  kFull,
};

inline std::span<const std::string_view> names_of(CheckLevel /*tag*/) {
  static constexpr std::array<std::string_view, 3> kNames = {"none", "quick", "full"};
  return kNames;
}

// Holds one method of a compiled variant against PyTorch's result on the example inputs.
class Checker {
 public:
  // What was checked, if the file passes. Nothing, if it does not but the assignment has changed in a way that may
  // mend it.
  using Verdict = Result<std::optional<schema::Check>>;

  Checker(const Model& model, int method, const Target& target, const Runner& runner)
      : method_(model.methods[method]),
        signature_(model.signatures[method_.signature]),
        target_(target),
        runner_(runner),
        tracer_{model, method_, target, runner} {}

  Verdict check(const Bytes& file, CheckLevel level, Assignment& assignment) const;
  // After the accelerator failed to compile or load the method: whether a change to `assignment` may mend it.
  Result<bool> reroute(Assignment& assignment, const FaultFinder::Values* values = nullptr) const;

 private:
  Verdict check_whole(const Bytes& file, double seconds, Assignment& assignment) const;
  Verdict check_sample(const Bytes& file, double seconds, Assignment& assignment) const;
  NodeIds choose_sample(const Graph& graph, const Assignment& assignment) const;
  // Traces the method in fp32, and fails if that already differs from PyTorch.
  Status trace_exactly(const Tracer::Visit& visit) const;
  Status expect_pytorchs(const Tensors& outputs) const;
  double worst_decibels(const Tensors& outputs) const;
  // Moves the nodes whose values fp16 cannot hold to the CPU, and returns whether there were any.
  Result<bool> refuse_out_of_range(Assignment& assignment) const;
  // Moves all that the inaccurate outputs depend on to the CPU, if that is little work, and returns whether it did.
  bool refuse_cheap_sources(const Tensors& outputs, Assignment& assignment) const;
  Error too_sensitive(double decibels) const;

  const Method& method_;
  const schema::Method& signature_;
  const Target& target_;
  const Runner& runner_;
  Tracer tracer_;
};

}  // namespace dragonet
