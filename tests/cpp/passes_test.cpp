#include "compiler/passes/passes.h"

#include "compiler/passes/layout.h"
#include "graphs.h"
#include "ops/dynamic.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "ops/reduce.h"

namespace dragonet::test {
namespace {

using namespace ops;

// Expects `after` to compute the same results as `before`, and returns the names of its operators.
std::string operators_of(const Graph& after, const TestGraph& before) {
  const auto expected = run(before, before.example);
  const auto actual = run(after, before.example);
  for (size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(is_close(expected[i].view(), actual[i].view()));
  return join(after.nodes, " ", [](const Node& node) { return node.op.name(); });
}

std::string simplified(const TestGraph& graph) {
  Graph copy = static_cast<const Graph&>(graph);
  must(passes::simplify(copy));
  return operators_of(copy, graph);
}

ValueId batch_norm(TestGraph& g, ValueId x) {
  const Shape channels = {g.type(x).shape[1]};
  return g.apply(BatchNorm{},
                 {x, g.weight(channels), g.weight(channels), g.weight(channels), g.unary("exp", g.weight(channels))});
}

TEST(Simplify, FoldsPadNormAndActivationIntoAConvolution) {
  TestGraph g;
  const ValueId padded = g.apply(Pad{{0, 0, 1, 0}, {0, 0, 0, 2}}, {g.input({1, 3, 5, 5})});
  g.outputs = {g.unary("relu", batch_norm(g, g.conv(padded, 4)))};
  EXPECT_EQ(simplified(g), "conv");
}

TEST(Simplify, LeavesALayerWhoseResultIsAlsoUsedElsewhere) {
  TestGraph g;
  const ValueId y = g.conv(g.input({1, 3, 5, 5}), 4);
  g.outputs = {batch_norm(g, y), g.unary("relu", y)};
  EXPECT_EQ(simplified(g), "conv mul add relu");
}

TEST(Simplify, DoesNotFoldANormThroughAnActivation) {
  TestGraph g;
  g.outputs = {batch_norm(g, g.unary("relu", g.conv(g.input({1, 3, 5, 5}), 4)))};
  EXPECT_EQ(simplified(g), "conv mul add");
}

TEST(Simplify, DropsDeadCodeButKeepsChecks) {
  TestGraph g;
  const ValueId x = g.input({1});
  g.unary("exp", g.unary("sin", x));
  g.apply(Assert{"x is not 0"}, {x});
  g.outputs = {g.apply(Binary{"add"}, {x, g.unary("cos", g.weight({1}))})};
  EXPECT_EQ(simplified(g), "assert add");
}

TEST(Simplify, ReliesOnNoExampleShape) {
  TestGraph g;
  const ValueId x = g.input({8});
  g.values[x].dynamic = true;
  g.outputs = {g.apply(Slice{0, 0, 8}, {x})};
  EXPECT_EQ(simplified(g), "slice");
}

TEST(Simplify, EliminatesCommonSubexpressions) {
  TestGraph g;
  const ValueId x = g.input({3});
  g.outputs = {g.apply(Binary{"sub"}, {g.unary("exp", x), g.unary("sin", g.unary("exp", x))})};
  EXPECT_EQ(simplified(g), "exp sin sub");
}

TEST(Simplify, DoesNotFoldAConstantThatWidensALayersResult) {
  TestGraph g;
  g.outputs = {g.apply(Binary{"mul"}, {g.conv(g.input({1, 3, 5, 5}), 1), g.weight({4, 1, 1})})};
  EXPECT_EQ(simplified(g), "conv mul");
}

TEST(Simplify, DoesNotStoreAHugeResultOfSmallConstants) {
  for (const int64_t rows : {8, 8 << 10}) {
    TestGraph g;
    g.outputs = {g.apply(Expand{{rows, 1024}}, {g.weight({1, 1024})})};
    must(passes::fold_constants(g));
    EXPECT_EQ(g.nodes.size(), rows == 8 ? 0U : 1U);
  }
}

TEST(FuseFunctions, LeavesAFunctionThatIsOnlyCloseToAKnownOne) {
  for (const double slope : {1.0, 1.005}) {
    TestGraph g;
    const ValueId x = g.input({64});
    const ValueId factor = g.weight({});
    g.constant(factor).view().set(0, slope);
    g.outputs = {g.apply(Binary{"mul"}, {x, g.unary("sigmoid", g.apply(Binary{"mul"}, {x, factor}))})};
    Graph copy = static_cast<const Graph&>(g);
    must(passes::fuse_functions(copy));
    EXPECT_EQ(operators_of(copy, g), slope == 1 ? "sigmoid mul" : "mul sigmoid mul");
  }
}

TEST(FuseNorms, LeavesTheRootOfAVarianceThatWasBroadcastFirst) {
  TestGraph g;
  const ValueId x = g.input({3, 8});
  const ValueId variance = g.apply(Reshape{{3, 1}}, {g.apply(Reduce{"mean", {1}}, {g.apply(Binary{"mul"}, {x, x})})});
  g.outputs = {g.unary("sqrt", g.apply(Expand{{3, 8}}, {variance}))};
  Graph copy = static_cast<const Graph&>(g);
  must(passes::fuse_all_norms(copy));
  EXPECT_EQ(operators_of(copy, g), "mul mean reshape expand sqrt");
}

TEST(SliceEarly, GoesThroughAResidualBranchAndStopsAtWhatMixesRows) {
  TestGraph g;
  const ValueId x = g.apply(Softmax{false, 1}, {g.input({2, 6, 4})});
  const ValueId sum = g.apply(Binary{"add"}, {x, g.unary("tanh", g.linear(x))});
  g.outputs = {
      g.apply(Slice{2, 4, 2, -3}, {g.apply(Transpose{{0, 2, 1}}, {g.apply(Binary{"mul"}, {sum, g.weight({6, 1})})})})};
  Graph copy = static_cast<const Graph&>(g);
  must(passes::slice_early(copy));
  EXPECT_EQ(operators_of(copy, g), "softmax slice linear tanh add mul transpose");
}

TEST(SliceEarly, LeavesWhatIsAlsoReadWholeOrInAnotherSlice) {
  TestGraph g;
  const ValueId whole = g.unary("tanh", g.input({6, 4}));
  const ValueId twice = g.unary("exp", whole);
  const ValueId part = g.apply(Binary{"add"}, {g.unary("sin", twice), whole});
  g.outputs = {g.apply(Slice{0, 0, 1, 1}, {part}), g.apply(Slice{0, 1, 1, 1}, {twice}), whole};
  Graph copy = static_cast<const Graph&>(g);
  must(passes::slice_early(copy));
  EXPECT_EQ(operators_of(copy, g), "tanh exp slice sin slice add slice");
}

TEST(Verify, NoticesAValueUsedBeforeItIsDefined) {
  TestGraph g;
  g.outputs = {g.unary("exp", g.unary("sin", g.input({2})))};
  std::swap(g.nodes[0], g.nodes[1]);
  EXPECT_TRUE(fails_with(verify(g), "used before it is defined"));
}

TEST(Layout, TransposesOnlyAtThePartitionsEdges) {
  TestGraph g;
  const ValueId y = g.conv(g.input({2, 3, 5, 6}), 4);
  const ValueId sum = g.apply(Binary{"add"}, {y, g.conv(g.unary("tanh", y), 4)});
  g.outputs = {g.conv(g.apply(Concat{1}, {sum, y}), 2)};
  EXPECT_EQ(operators_of(must(to_channels_last(g)), g), "transpose conv tanh conv add concat conv transpose");
}

TEST(Layout, MakesAModelsOwnTransposesFree) {
  TestGraph g;
  const ValueId image = g.apply(Transpose{{0, 3, 1, 2}}, {g.input({2, 5, 6, 3})});
  const ValueId tokens = g.apply(Transpose{{0, 2, 1}}, {g.apply(Reshape{{2, 4, 30}}, {g.conv(image, 4)})});
  g.outputs = {g.linear(tokens)};
  EXPECT_EQ(operators_of(must(to_channels_last(g)), g), "conv reshape linear");
}

}  // namespace
}  // namespace dragonet::test
