// Custom operators that an op package computes.
#include "backends/qnn/compile/lowering.h"
#include "backends/qnn/run/narrowing.h"
#include "ops/custom.h"

namespace dragonet::qnn {
namespace {

Parameter parameter_of(Writer& w, const std::string& name, const Ref& argument) {
  if (!argument.constant) {
    w.refuse(cat("its op package takes '", name, "' as a parameter, but it is not constant"));
    return {};
  }
  const TensorView given = argument.constant->view();
  if (argument.rank() == 0)
    return {name, is_real(argument.element) ? Element::kFloat32 : argument.element, given.get(0)};
  return w.tensor_parameter(name, argument);
}

// The last arguments are the parameters that the package names, and the others are inputs.
Lowered emit_packaged(Writer& w, const OpPackage& package, const OpPackage::Operator& op, const NodeToLower& node) {
  if (op.parameters.size() >= node.inputs.size())
    return {w.refuse(cat("its op package names ", op.parameters.size(), " parameters, which leaves it no input"))};
  std::vector<Ref> inputs = node.inputs;
  inputs.resize(inputs.size() - op.parameters.size());
  Parameters parameters;
  for (const std::string& name : op.parameters)
    parameters.push_back(parameter_of(w, name, node.inputs[inputs.size() + parameters.size()]));
  w.emit_custom(package.name, op.type, inputs, parameters);
  Lowered results;
  for (const TensorType& type : node.outputs) results.push_back(w.add_result(element_for(type.dtype), type.shape));
  return results;
}

}  // namespace

Lowered lower_custom(Writer& w, const NodeToLower& node) {
  const auto* custom = node.op.as<ops::Custom>();
  if (custom == nullptr) return {};
  for (const OpPackage& package : w.dialect().packages) {
    const auto op = std::ranges::find(package.operators, custom->kernel, &OpPackage::Operator::name);
    if (op != package.operators.end()) return emit_packaged(w, package, *op, node);
  }
  return {};
}

}  // namespace dragonet::qnn
