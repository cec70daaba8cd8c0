#pragma once

#include "compiler/fault_finder.h"
#include "compiler/model.h"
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
  Checker(const Model& model, int method, const Target& target, const Runner& runner)
      : model_(model),
        method_(model.methods[method]),
        signature_(model.signatures[method_.signature]),
        target_(target),
        runner_(runner) {}

  // What was checked, if `file` passes. Nothing, if it does not but a change to `assignment` may mend it.
  Result<std::optional<schema::Check>> check(const Bytes& file, CheckLevel level, Assignment& assignment) const;
  // After the accelerator failed to compile or load the method: whether a change to `assignment` may mend it.
  Result<bool> reroute(Assignment& assignment, const FaultFinder::Values* values = nullptr) const;

 private:
  Result<std::optional<schema::Check>> check_whole(const Bytes& file, double seconds, Assignment& assignment) const;
  Result<std::optional<schema::Check>> check_sample(const Bytes& file, double seconds, Assignment& assignment) const;
  NodeIds choose_sample(const Assignment& assignment, const std::vector<bool>& suspect_values) const;
  // Traces the method in fp32, and fails if that already differs from PyTorch.
  Status trace_example(const std::function<void(ValueId, const Tensor&)>& visit) const;
  Status expect_pytorchs(const Tensors& outputs) const;

  const Model& model_;
  const Method& method_;
  const schema::Method& signature_;
  const Target& target_;
  const Runner& runner_;
};

}  // namespace dragonet
