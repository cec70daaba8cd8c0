#pragma once

#include <map>

#include "backends/qnn/api/socs.h"
#include "backends/qnn/compile/lowering.h"
#include "compiler/trial/runner.h"

namespace dragonet::qnn {

// Finds the nodes that QNN does not take. Each kind of node is lowered alone, and shown to Qualcomm's validator for
// `soc`. For the GPU, whose own validator does not start here, that SoC is the one which stands in for it.
class Screen {
 public:
  // All but `is_gpu` outlive it.
  Screen(const Soc& soc, bool is_gpu, const Dialect& dialect, const Runner& runner)
      : soc_(soc), is_gpu_(is_gpu), dialect_(dialect), runner_(runner) {}

  // For each node, why it is refused, or an empty string.
  Result<std::vector<std::string>> refusals(const Graph& graph);

 private:
  Result<GraphSpec> lower_alone(const Graph& node, ConstantPool& pool) const;
  Status validate(std::span<const std::string> kinds, std::span<const GraphSpec> specs, const ConstantPool& pool);

  const Soc& soc_;
  bool is_gpu_;
  const Dialect& dialect_;
  const Runner& runner_;
  std::map<std::string, std::string> verdicts_;  // By signature: why such a node is refused, if it is.
};

}  // namespace dragonet::qnn
