#include "compiler/assemble/memory_planner.h"
#include "compiler/assemble/partitioner.h"
#include "graphs.h"

namespace dragonet::test {
namespace {

TEST(Arena, NeverOverlapsBuffersThatLiveTogether) {
  Random r(0);
  for (int round = 0; round < 50; ++round) {
    std::vector<Lifetime> buffers(30);
    for (Lifetime& buffer : buffers) {
      const auto first = static_cast<int>(r.between(0, 20));
      buffer = {r.between(1, 1000), first, first + static_cast<int>(r.between(0, 6))};
    }
    const Arena arena = plan_arena(buffers);
    for (size_t a = 0; a < buffers.size(); ++a) {
      ASSERT_LE(arena.offsets[a] + buffers[a].bytes, arena.bytes);
      for (size_t b = 0; b < a; ++b) {
        const bool together = buffers[a].first <= buffers[b].last && buffers[b].first <= buffers[a].last;
        const bool overlap = arena.offsets[a] < arena.offsets[b] + buffers[b].bytes &&
                             arena.offsets[b] < arena.offsets[a] + buffers[a].bytes;
        ASSERT_FALSE(together && overlap);
      }
    }
  }
}

TEST(Arena, AChainNeedsTwoBuffers) {
  std::vector<Lifetime> chain(20);
  for (int step = 0; step < 20; ++step) chain[step] = {1024, step, step + 1};
  EXPECT_EQ(plan_arena(chain).bytes, 2048);
}

TEST(Partition, ParallelBranchesShareTheirPartitions) {
  TestGraph g;
  const ValueId x = g.input({4});
  for (int branch = 0; branch < 3; ++branch) g.outputs.push_back(g.linear(g.unary("erfinv", g.linear(x))));
  Assignment assignment(g, true);
  for (const int node : {1, 4, 7}) assignment.refuse(node, "no");
  EXPECT_EQ(partition(g, assignment).size(), 3);
}

TEST(Partition, AlwaysRunsProducersFirst) {
  Random r(0);
  for (int round = 0; round < 100; ++round) {
    TestGraph g;
    ValueId last = g.input({1});
    while (last < 25)
      last = g.apply(ops::Binary{"add"},
                     {static_cast<ValueId>(r.between(0, last)), static_cast<ValueId>(r.between(0, last))});
    Assignment assignment(g, true);
    for (int node = 0; node < last; ++node) {
      if (r.one_in(3)) assignment.refuse(node, "no");
    }
    Graph ordered = static_cast<const Graph&>(g);
    ordered.nodes.clear();
    for (const Partition& part : partition(g, assignment)) {
      for (const int node : part.nodes) {
        ASSERT_EQ(part.accelerated, assignment.accelerated[node]);
        ordered.nodes.push_back(g.nodes[node]);
      }
    }
    ASSERT_EQ(ordered.nodes.size(), g.nodes.size());
    must(verify(ordered));
  }
}

}  // namespace
}  // namespace dragonet::test
