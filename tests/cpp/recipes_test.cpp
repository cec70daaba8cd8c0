#include "backends/compile/targets.h"
#include "backends/cpu/compile/float_weights.h"
#include "backends/registry.h"
#include "compiler/compiler.h"
#include "format/program_file.h"
#include "graphs.h"

namespace dragonet::test {
namespace {

using cpu::have_same_bytes;

// One file with the same layer as a method for each of `has_outliers`. Returns each method's result on its example.
Tensors results_in_int8(const std::vector<bool>& has_outliers) {
  TestGraph g;
  g.outputs = {g.linear(g.input({8, 64}))};
  Model model;
  for (int i = 0; i < std::ssize(has_outliers); ++i) {
    model.signatures.push_back({cat("method", i), {{"x", g.type(g.inputs[0])}}, {{"y", g.type(g.outputs[0])}}});
    model.methods.push_back({.signature = i,
                             .graph = static_cast<const Graph&>(g),
                             .example = g.example,
                             .expected = run(g, g.example),
                             .recipe = {.has_outliers = has_outliers[i]}});
  }
  const Runner runner{built_in_backends(), {}, {HELPER}};
  const Target target = must(make_target("cpu", "int8", runner));
  const Progress quiet = [](const std::string& /*stage*/, double /*done*/) { return Status(); };
  const ProgramFile file = must(read_program(must(compile(model, {&target, 1}, {}, runner, quiet)).file));
  Tensors results;
  for (int i = 0; i < std::ssize(has_outliers); ++i) results.push_back(must(runner.run_here(file, i, g.example))[0]);
  return results;
}

TEST(Recipes, OneMethodsOutliersLeaveAnothersRoundingAlone) {
  const Tensors together = results_in_int8({false, true});
  EXPECT_FALSE(have_same_bytes(together[0], together[1]));
  EXPECT_TRUE(have_same_bytes(together[0], results_in_int8({false})[0]));
  EXPECT_TRUE(have_same_bytes(together[1], results_in_int8({true})[0]));
}

}  // namespace
}  // namespace dragonet::test
