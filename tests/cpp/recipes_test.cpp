#include "backends/compile/targets.h"
#include "backends/cpu/compile/float_weights.h"
#include "backends/cpu/compile/matrix_loops.h"
#include "backends/registry.h"
#include "compiler/compiler.h"
#include "compiler/quantize/weight_quantization.h"
#include "format/program_file.h"
#include "graphs.h"

namespace dragonet::test {
namespace {

using cpu::have_same_bytes;

// Compiles one file in which each entry of `has_outliers` gives a method with the same layer. Returns each method's
// result on its example.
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

TEST(Recipes, OutliersInOneMethodDoNotChangeHowAnotherIsQuantized) {
  const Tensors together = results_in_int8({false, true});
  EXPECT_FALSE(have_same_bytes(together[0], together[1]));
  EXPECT_TRUE(have_same_bytes(together[0], results_in_int8({false})[0]));
  EXPECT_TRUE(have_same_bytes(together[1], results_in_int8({true})[0]));
}

// Returns the squared error that 4-bit weights cause in the first row of a call's result.
double error_of_first_row(bool has_outliers) {
  constexpr int64_t kWidth = 64;
  TestGraph g;
  g.linear(g.input({256, kWidth}));
  const Tensor weight = Random(1).tensor({kWidth, kWidth});
  const MatrixLoops& loops = cpu::fastest_matrix_loops();
  const Graph& graph = g;
  quantize::LayerMoments moments(graph, graph.nodes[0], has_outliers);
  moments.add(graph.nodes[0], g.example, loops, Threads(1));
  const std::array formats = {quantize::WeightFormat{4, true}};
  const QuantizedWeight rounded = must(quantize::quantize_weight(weight, formats, &moments, loops, Threads(1)))[0];
  const Tensor real = must(rounded.real());
  double total = 0;
  for (int64_t row = 0; row < kWidth; ++row) {
    double error = rounded.bias_shifts[row];
    for (int64_t k = 0; k < kWidth; ++k)
      error += (real.view().get(row * kWidth + k) - weight.view().get(row * kWidth + k)) * g.example[0].view().get(k);
    total += error * error;
  }
  return total;
}

TEST(Recipes, WithOutliersGptqFavoursTheFirstToken) {
  EXPECT_LT(error_of_first_row(true), error_of_first_row(false) / 3);
}

}  // namespace
}  // namespace dragonet::test
