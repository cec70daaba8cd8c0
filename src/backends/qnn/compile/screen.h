#pragma once

#include <map>

#include "backends/qnn/api/socs.h"
#include "backends/qnn/compile/lowering.h"
#include "compiler/trial/runner.h"

namespace dragonet::qnn {

// Finds the nodes that QNN does not take. Each kind of node is lowered alone, and given to Qualcomm's validator for
// `soc`. The GPU's validator does not start on x86-64, so for the GPU `soc` is the NPU that stands in for it.
class Screen {
 public:
  // The references must outlive this object.
  Screen(const Soc& soc, bool is_gpu, const Dialect& dialect, const Runner& runner)
      : soc_(soc), is_gpu_(is_gpu), dialect_(dialect), runner_(runner) {}

  // Returns for each node why it is refused, or "".
  Result<std::vector<std::string>> refusals(const Graph& graph);

 private:
  Result<GraphSpec> lower_alone(const Graph& node, ConstantPool& pool) const;
  Status validate(std::span<const std::string> kinds, std::span<const GraphSpec> specs, const ConstantPool& pool);

  const Soc& soc_;
  bool is_gpu_;
  const Dialect& dialect_;
  const Runner& runner_;
  std::map<std::string, std::string> verdicts_;  // For each node signature, why such a node is refused, or "".
};

}  // namespace dragonet::qnn
