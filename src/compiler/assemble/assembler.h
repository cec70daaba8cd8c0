// Turns partitioned graphs into a file.
#pragma once

#include "compiler/assemble/partitioner.h"
#include "compiler/assemble/target.h"
#include "compiler/graph/model.h"
#include "format/program_file.h"

namespace dragonet {

// Compiles the partitions of every method according to its assignment, and plans the memory between them. Pass
// `stand_in` when the result is for the user's file; see BackendCompiler::compile_for_file.
Result<schema::Variant> assemble_variant(const Model& model, std::span<const Assignment> assignments,
                                         const Target& target, ConstantPool& pool, StandIn* stand_in = nullptr);
// Returns the variant in a form that this machine can run. `stand_in` may be empty.
schema::Variant with_stand_in(schema::Variant variant, const StandIn& stand_in, ConstantPool& pool);

// Finds the row writes: nodes that only update some rows of a state, which the executor does in place. The key is the
// node's result.
std::map<ValueId, const Node*> find_row_writes(const Method& method);
// Returns the nodes that a plan's placement lists, in that order. It leaves out row writes, and fake_quantize nodes,
// which are only conversions.
NodeIds placed_nodes(const Method& method, const Assignment& assignment);

// `pool` must be the pool that the variants were assembled with. The caller still has to serialize the result.
ProgramFile assemble_file(const Model& model, std::vector<schema::Variant> variants, ConstantPool pool);

// Returns a file whose first method is `graph`, placed wholly on the accelerator or wholly on the CPU. If the graph has
// branches or loops, `caller` must be the model that holds their bodies.
Result<ProgramFile> assemble_graph(Graph graph, const Target& target, bool accelerated, const Model* caller = nullptr);
// Like the overload above, but places each node as `assignment` says.
Result<ProgramFile> assemble_graph(Graph graph, const Target& target, const Assignment& assignment,
                                   const Model* caller);

}  // namespace dragonet
