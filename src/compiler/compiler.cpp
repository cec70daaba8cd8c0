#include "compiler/compiler.h"

#include <malloc.h>

#include "compiler/assemble/assembler.h"
#include "compiler/assemble/footprint.h"
#include "compiler/assemble/precompiled.h"
#include "compiler/graph/spill.h"
#include "compiler/graph/state_flow.h"
#include "compiler/passes/passes.h"
#include "compiler/variant_compiler.h"

namespace dragonet {
namespace {

// The runtime would refuse the file, but only after the whole compile.
Status expect_within_limits(const Model& model, std::span<const Target> targets) {
  DGN_TRY(expect_at_most(kMaxVariants, std::ssize(targets), "targets"));
  DGN_TRY(expect_at_most(kMaxPlans, std::ssize(model.methods), "methods, shapes, branches and parts of loops"));
  DGN_TRY(expect_at_most(kMaxPorts, std::ssize(model.states), "buffers that change"));
  for (const Method& method : model.methods) {
    DGN_TRY(expect_at_most(kMaxPorts, method.input_count(), "inputs"));
    DGN_TRY(expect_at_most(kMaxPorts, method.output_count(), "outputs"));
  }
  return {};
}

}  // namespace

Result<Compiled> compile(Model model, std::span<const Target> targets, const CompileOptions& options,
                         const Runner& runner, const Progress& progress) {
  if (const Status size = expect_within_limits(model, targets); !size.ok())
    return invalid("the model is too large: ", size.error().message(),
                   "; combine some of its tensors, or split the model");
  DGN_TRY(progress("Simplifying", 0));
  for (Method& method : model.methods) {
    if (method.recipe.spells_out_functions) DGN_TRY(passes::fuse_all_functions(method.graph));
    DGN_TRY(passes::simplify(method.graph));
    if (options.precompiled) DGN_TRY(copy_swapped_states(method));
  }
  for (const Target& target : targets) {
    if (const Status fit = expect_estimate_to_fit(model, target, options); !fit.ok())
      return fit.error().within(cat("cannot compile for ", target.name));
  }
  ConstantPool pool;
  std::vector<schema::Variant> variants;
  std::vector<StandIn> stand_ins;
  for (const Target& target : targets) {
    Model served = model;
    // Dropping these references lets the last variant free each weight that it replaces.
    if (&target == &targets.back()) model.methods.clear();
    const Audience other = target.accelerator ? Audience::kCpu : Audience::kAccelerators;
    std::erase_if(served.methods, [&](const Method& method) { return method.audience == other; });
    StandIn& stand_in = stand_ins.emplace_back();
    auto variant = options.precompiled
                       ? assemble_around_precompiled(served, target, options.fallback, pool)
                       : compile_variant(std::move(served), target, options, runner, progress, pool, stand_in);
    if (!variant.ok()) return variant.error().within(cat("cannot compile for ", target.name));
    variants.push_back(std::move(*variant));
  }
  Compiled compiled;
  if (std::ranges::any_of(stand_ins, [](const StandIn& stand_in) { return stand_in != nullptr; })) {
    ConstantPool here = pool;
    std::vector<schema::Variant> runnable;
    for (size_t i = 0; i < variants.size(); ++i) runnable.push_back(with_stand_in(variants[i], stand_ins[i], here));
    compiled.stand_in = assemble_file(model, std::move(runnable), std::move(here));
  }
  // Writing the file copies its constants. Beyond this size they are spilled first, so that memory does not hold both.
  constexpr int64_t kMostBytesHeldTwice = int64_t{256} << 20;
  const bool spills = pool.bytes() > kMostBytesHeldTwice;
  ProgramFile file = assemble_file(model, std::move(variants), std::move(pool));
  for (Bytes& constant : file.constants) {
    if (spills) constant = spilled(constant);
  }
#if defined(__GLIBC__)
  // Without this, the heap would keep the freed memory of the unpacked weights while the file takes as much again.
  malloc_trim(0);
#endif
  DGN_LET(compiled.file, write_program(file.program, std::move(file.constants)));
  return compiled;
}

}  // namespace dragonet
