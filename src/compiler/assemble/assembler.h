// Turns partitioned graphs into a file.
#pragma once

#include "compiler/assemble/partitioner.h"
#include "compiler/assemble/target.h"
#include "compiler/graph/model.h"
#include "format/program_file.h"

namespace dragonet {

// Compiles the partitions of every method, each under its own assignment, and plans the memory between them.
// With `stand_in` it is for the user's file, as BackendCompiler::compile_for_file says.
Result<schema::Variant> assemble_variant(const Model& model, std::span<const Assignment> assignments,
                                         const Target& target, ConstantPool& pool, StandIn* stand_in = nullptr);
// The variant as this machine can run it. `stand_in` may be empty.
schema::Variant with_stand_in(schema::Variant variant, const StandIn& stand_in, ConstantPool& pool);

// By their results: the nodes that only write some rows of a state, which the executor does in place.
std::map<ValueId, const Node*> find_row_writes(const Method& method);
// The nodes that a plan's placement lists, in its order. Rounding is a conversion, and no operator of its own.
NodeIds placed_nodes(const Method& method, const Assignment& assignment);

// `pool` is the one that the variants were assembled with. The result's bytes are yet to be written.
ProgramFile assemble_file(const Model& model, std::vector<schema::Variant> variants, ConstantPool pool);

// A file whose first method is `graph`, run wholly on the accelerator or wholly on the CPU.
// If it has branches or loops, `caller` is the model that holds their parts.
Result<ProgramFile> assemble_graph(Graph graph, const Target& target, bool accelerated, const Model* caller = nullptr);
// The same, placed as `assignment` says.
Result<ProgramFile> assemble_graph(Graph graph, const Target& target, const Assignment& assignment,
                                   const Model* caller);

}  // namespace dragonet
