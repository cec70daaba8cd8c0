// Models that bring some of an accelerator's code with them, as another tool compiled it.
#pragma once

#include "compiler/assemble/target.h"
#include "compiler/graph/model.h"

namespace dragonet {

// One graph of that code. It is the compiler's alone: a file has it as a partition.
struct Precompiled {
  static constexpr Effect kEffect = Effect::kOpaque;
  Tree description;  // Only the accelerator's compiler reads it.
  Types results;
  Bytes code;

  static constexpr std::string_view name() { return "precompiled"; }
  void fields(auto& field) {
    field("description", description);
    field("results", results);
  }
  Result<Types> infer(TypeList /*inputs*/) const {
    DGN_REQUIRE(!results.empty(), "it has no result");
    return results;
  }
  static Status evaluate(Views /*inputs*/, Views /*outputs*/) { return invalid("only its accelerator runs it"); }
};

// Each Precompiled node becomes a partition on the accelerator, and the rest stays on the CPU, as that tool had it.
Result<schema::Variant> assemble_around_precompiled(const Model& model, const Target& target, bool may_fall_back,
                                                    ConstantPool& pool);

}  // namespace dragonet
