#include "compiler/assemble/precompiled.h"

#include "compiler/assemble/assembler.h"

namespace dragonet {

Result<schema::Variant> assemble_around_precompiled(const Model& model, const Target& target, bool may_fall_back,
                                                    ConstantPool& pool) {
  constexpr const char* kOutside = "the imported file has it outside its compiled parts";
  std::vector<Assignment> assignments;
  for (const Method& method : model.methods) {
    Assignment& assignment = assignments.emplace_back(method.graph, true);
    for (int i = 0; i < std::ssize(method.graph.nodes); ++i) {
      const Node& node = method.graph.nodes[i];
      assignment.cuts.insert(i);
      if (node.op.as<Precompiled>() != nullptr) continue;
      DGN_REQUIRE(may_fall_back, describe(node), " runs on the CPU, as ", kOutside, "; pass fallback=True");
      assignment.refuse(i, is_control(node) ? "" : kOutside);
    }
  }
  DGN_LET(schema::Variant variant, assemble_variant(model, assignments, target, pool));
  variant.precision = "the file's own precision";
  for (schema::Plan& plan : variant.plans)
    plan.check.unchecked = "Every result: precompiled code has no reference to be compared with.";
  return variant;
}

}  // namespace dragonet
