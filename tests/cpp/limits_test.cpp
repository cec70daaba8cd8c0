// Tests crafted files with valid checksums. Without the limits, they would hang or take all memory.
#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/run/schema.h"
#include "backends/registry.h"
#include "format/tree_codec.h"
#include "ops/conv.h"
#include "runtime/session.h"
#include "support.h"

namespace dragonet::test {
namespace {

using schema::StepKind;

// Each method takes a truth value, and gives it back.
class CraftedFile : public testing::Test {
 protected:
  CraftedFile() { add_method({}); }

  schema::Plan& add_method(std::vector<schema::Step> steps) {
    const auto index = static_cast<int32_t>(program_.methods.size());
    program_.methods.push_back({cat(index), {{"x", type_}}, {{"y", type_}}, {}, index > 0});
    return plans().emplace_back(
        schema::Plan{.method = index, .slots = {{type_, Home::kInput}}, .steps = std::move(steps), .outputs = {0}});
  }
  std::vector<schema::Plan>& plans() { return program_.variants[0].plans; }

  // Method 0 runs method 1 `times` times, and so on down to method `depth`.
  void nest_branches(int depth, size_t times) {
    for (int32_t next = 1; next <= depth; ++next) {
      plans().back().slots.push_back({type_, Home::kArena});
      plans().back().arena_bytes = kAlignment;
      plans().back().steps.assign(times,
                                  {.kind = StepKind::kIf, .methods = {next, next}, .inputs = {0, 0}, .outputs = {1}});
      add_method({});
    }
  }

  // Makes method 0 run this partition, with no inputs or outputs.
  void set_partition(const cpu::PartitionData& partition) {
    program_.variants[0].backends = {{"cpu", to_tree(cpu::BackendData{{partition}})}};
    plans()[0].steps = {{}};
  }

  Status run() {
    DGN_LET(const Bytes bytes, write_program(program_, {}));
    DGN_LET(ProgramFile file, read_program(bytes));
    DGN_LET(auto program, Program::load(std::make_shared<ProgramFile>(std::move(file)), built_in_backends(), options_));
    DGN_LET(const auto session, Session::create(program));
    bool truth = true;
    DGN_TRY(session->run(0, std::array{Input{{type_, reinterpret_cast<std::byte*>(&truth)}}}));
    return {};
  }

  TensorType type_{DType::kBool, {}};
  schema::Program program_{.variants = {{"cpu"}}};
  LoadOptions options_{.settings = {.max_loop_rounds = 1000}};
};

TEST_F(CraftedFile, MayNestAsDeepAsTheLimit) {
  nest_branches(kMaxNesting, 1);
  must(run());
}

TEST_F(CraftedFile, MayNestNoDeeper) {
  nest_branches(kMaxNesting + 1, 1);
  EXPECT_TRUE(fails_with(run(), "nest deeper than 64"));
}

TEST_F(CraftedFile, CannotDoubleItsWorkWithEachLevel) {
  nest_branches(60, 2);
  EXPECT_TRUE(fails_with(run(), "not ended after 1000 rounds"));
}

TEST_F(CraftedFile, CannotLoopForEver) {
  nest_branches(1, 1);
  plans()[0].steps[0] = {.kind = StepKind::kWhile, .methods = {1, 1}, .inputs = {0}, .outputs = {1}};
  EXPECT_TRUE(fails_with(run(), "not ended after 1000 rounds"));
}

TEST_F(CraftedFile, CannotAskForMoreMemoryInPartsThanInOne) {
  options_.settings.max_memory = 10 << 20;
  for (int i = 0; i < 9; ++i) add_method({}).arena_bytes = 1 << 20;
  must(run());
  for (int i = 0; i < 2; ++i) add_method({}).arena_bytes = 1 << 20;
  EXPECT_TRUE(fails_with(run(), "the limit is 10485760"));
  options_.settings.max_memory = 0;
  plans()[0].arena_bytes = kMaxArenaBytes;
  EXPECT_TRUE(fails_with(run(), "this machine's memory"));
  ++plans()[0].arena_bytes;
  EXPECT_TRUE(fails_with(run(), "bytes in an arena"));
}

TEST_F(CraftedFile, CannotHaveAKernelOverwriteWhatItReads) {
  const TensorType keys{DType::kInt64, {1000}};
  const TensorType cache{DType::kInt64, {1, 1, 2, 1}};
  for (const int64_t apart : {0, 8192}) {
    set_partition({.slots = {{keys}, {keys, Home::kArena, apart}},
                   .arena_bytes = 16384,
                   .steps = {{"argsort", Tree::Map{{"count", int64_t{1000}}, {"descending", true}}, {0}, {1}}}});
    EXPECT_TRUE(apart > 0 ? run().ok() : fails_with(run(), "overlaps"));
    // Here the position input may lie inside the result.
    set_partition({.slots = {{cache, Home::kArena, 64}, {{DType::kInt64, {}}, Home::kArena, apart}, {cache}},
                   .arena_bytes = 16384,
                   .steps = {{"cache_update", Tree::Map(), {0, 0, 1}, {2}}}});
    EXPECT_TRUE(apart > 0 ? run().ok() : fails_with(run(), "overlaps"));
  }
}

TEST_F(CraftedFile, CannotHideWorkInAnEmptyTensor) {
  const ops::Conv conv{{{1, 1}, {1, 1}, {10, 10}, {10, 10}}};
  set_partition({.slots = {{{DType::kFloat32, {1, 0, 1 << 18, 1 << 18}}},
                           {{DType::kFloat32, {1}}},
                           {{DType::kFloat32, {1, 1, 21, 21}}, Home::kArena, 64}},
                 .arena_bytes = 4096,
                 .steps = {{"conv", to_tree(conv), {0, 0, 1}, {2}}}});
  options_.settings.max_memory = 1 << 30;
  EXPECT_TRUE(fails_with(run(), "out of memory"));
}

TEST_F(CraftedFile, CannotUseOnePartitionInSeveralSteps) {
  set_partition({.dynamic = true});
  must(run());
  plans()[0].steps.resize(2);
  EXPECT_TRUE(fails_with(run(), "a partition is out of order"));
}

TEST(WeightCache, NeverReturnsAnEntryMadeForASmallerWeight) {
  cpu::WeightCache cache;
  for (const int64_t bytes : {64, 4096})
    EXPECT_EQ(must(cache.get(0, bytes, [&] { return Buffer::allocate(bytes); })).size(), bytes);
}

TEST_F(CraftedFile, CannotExceedTheLimitsOnPortsAndVariants) {
  program_.methods[0].inputs.resize(kMaxPorts + 1);
  EXPECT_TRUE(fails_with(run(), "4097 inputs or outputs, and the limit is 4096"));
  program_.variants.resize(kMaxVariants + 1);
  EXPECT_TRUE(fails_with(run(), "65 variants, and the limit is 64"));
}

TEST(CraftedDescription, IsRefusedBeforeItsValuesTakeMemory) {
  // A list, its length of 2^24 + 1, and as many nulls.
  const std::string list = "\x06\x81\x80\x80\x08" + std::string(kMaxTreeValues + 1, '\0');
  EXPECT_TRUE(fails_with(decode(std::as_bytes(std::span(list))), "16777217 values in its description"));
}

}  // namespace
}  // namespace dragonet::test
