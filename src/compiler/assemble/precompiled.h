// Supports models that contain accelerator code which another tool has already compiled.
#pragma once

#include "compiler/assemble/target.h"
#include "compiler/graph/model.h"

namespace dragonet {

// An operator that stands for one precompiled graph. It exists only in the compiler, and becomes a partition in the
// file.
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
    DGN_REQUIRE(!results.empty(), "the precompiled graph has no results");
    return results;
  }
  static Status evaluate(Views /*inputs*/, Views /*outputs*/) {
    return invalid("precompiled code runs only on its accelerator");
  }
};

// Makes each Precompiled node a partition on the accelerator. All other nodes stay on the CPU, where the other tool had
// them.
Result<schema::Variant> assemble_around_precompiled(const Model& model, const Target& target, bool may_fall_back,
                                                    ConstantPool& pool);

}  // namespace dragonet
