// Tests fallback with a fake accelerator. It runs on the CPU, and has faults that Qualcomm's library cannot be made to
// show on demand.
#include "backends/cpu/compile/cpu_compiler.h"
#include "backends/registry.h"
#include "compiler/compiler.h"
#include "format/program_file.h"
#include "graphs.h"

namespace dragonet::test {
namespace {

using Fault = std::function<Status(Graph& partition)>;

class FaultyAccelerator final : public BackendCompiler {
 public:
  FaultyAccelerator(Fault fault, double seconds) : fault_(std::move(fault)), seconds_(seconds) {}

  std::string_view name() const override { return real_->name(); }
  Result<std::vector<std::string>> refusals(const Graph& graph) override { return real_->refusals(graph); }
  double seconds_to_run(const Graph& /*graph*/, const Node& node) const override {
    return node.op.name() == "linear" ? seconds_ : 0;
  }
  Result<schema::BackendData> compile(std::span<const Graph> partitions, ConstantPool& pool) override {
    std::vector<Graph> changed(partitions.begin(), partitions.end());
    for (Graph& partition : changed) DGN_TRY(fault_(partition));
    return real_->compile(changed, pool);
  }

 private:
  std::shared_ptr<BackendCompiler> real_ = cpu::make_compiler();
  Fault fault_;
  double seconds_;
};

// Compiles the chain linear, sin, linear, atan, linear for an accelerator with the given fault.
Result<schema::Plan> compile_with(const Fault& fault, const CompileOptions& options = {}, double seconds = 0) {
  TestGraph g;
  g.outputs = {g.linear(g.unary("atan", g.linear(g.unary("sin", g.linear(g.input({8, 4}))))))};
  Model model;
  model.signatures = {{"forward", {{"x", g.type(g.inputs[0])}}, {{"y", g.type(g.outputs[0])}}}};
  model.methods = {{.graph = static_cast<const Graph&>(g), .example = g.example, .expected = run(g, g.example)}};
  const Target target{
      "faulty", {Activations::kFp16}, cpu::make_compiler(), std::make_shared<FaultyAccelerator>(fault, seconds), true};
  const Runner runner{built_in_backends(), {}, {HELPER}};
  DGN_LET(const Compiled compiled, compile(model, {&target, 1}, options, runner,
                                           [](const std::string& /*stage*/, double /*done*/) { return Status(); }));
  return must(read_program(compiled.file)).program.variants[0].plans[0];
}

std::string fallbacks(const schema::Plan& plan) {
  std::string text;
  for (const schema::Placement& record : plan.placement)
    text += record.reason.empty() ? "" : cat(record.op, ": ", record.reason);
  return text;
}

bool has(const Graph& graph, std::string_view name) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) { return node.op.name() == name; });
}

Status miscompute_sin(Graph& graph) {
  for (Node& node : graph.nodes) {
    if (node.op.name() == "sin") node.op = ops::Unary{"cos"};
  }
  return {};
}

Status refuse_if(bool condition) { return condition ? Status(fail(ErrorCode::kBackend, "it crashed")) : Status(); }

TEST(Rerouting, MovesOnlyTheNodeThatIsMiscomputed) {
  const schema::Plan plan = must(compile_with(miscompute_sin));
  EXPECT_TRUE(fallbacks(plan).starts_with("sin: the accelerator's result was wrong")) << fallbacks(plan);
  EXPECT_TRUE(fallbacks(plan).ends_with(" dB)"));
  EXPECT_EQ(plan.steps.size(), 3);
  EXPECT_EQ(plan.check.level, "full");
}

TEST(Rerouting, FindsAMiscomputedNodeInASampleWhenEmulationWouldTakeLong) {
  const schema::Plan plan = must(compile_with(miscompute_sin, {}, 100));
  EXPECT_TRUE(fallbacks(plan).starts_with("sin: "));
  EXPECT_EQ(plan.check.level, "partial");
  EXPECT_NE(plan.check.unchecked.find("about 300 s"), std::string::npos);
  EXPECT_EQ(must(compile_with(miscompute_sin, {.check = CheckLevel::kFull}, 100)).check.level, "full");
}

TEST(Rerouting, MovesOnlyTheNodeThatFailsToCompileEvenUnchecked) {
  const auto fault = [](Graph& graph) { return refuse_if(has(graph, "atan")); };
  EXPECT_EQ(fallbacks(must(compile_with(fault, {.check = CheckLevel::kNone}))), "atan: it crashed");
}

TEST(Rerouting, SplitsThePartitionWhenNoOneNodeIsAtFault) {
  const schema::Plan plan =
      must(compile_with([](Graph& graph) { return refuse_if(has(graph, "sin") && has(graph, "atan")); }));
  EXPECT_EQ(fallbacks(plan), "");
  EXPECT_EQ(plan.steps.size(), 2);
}

TEST(Rerouting, FailsInsteadWithoutFallback) {
  EXPECT_TRUE(fails_with(compile_with(miscompute_sin, {.fallback = false}), "\n  sin: "));
}

TEST(HelperProcess, ReportsAProgramThatIsMissingOrGivesNoAnswer) {
  EXPECT_TRUE(fails_with(HelperProcess{"/no/such/helper"}.call("run", {}, 10), "reinstall Dragonet"));
  EXPECT_TRUE(fails_with(HelperProcess{HELPER}.call("unknown", {}, 10), "exited with status 2"));
  EXPECT_TRUE(fails_with(HelperProcess{"/bin/sleep"}.call("30", {}, 0.2), "did not finish"));
}

}  // namespace
}  // namespace dragonet::test
