// Tests sessions over two mock backends that add a state to an input. The accelerator overflows beyond 100.
#include "runtime/session.h"

#include <thread>

#include "support.h"

namespace dragonet::test {
namespace {

const TensorType kScalar{DType::kFloat32, {}};
std::atomic<int> cpu_loads;

class Adder final : public LoadedBackend {
 public:
  explicit Adder(bool is_narrow) : is_narrow_(is_narrow) {}

  std::span<const PartitionInfo> partitions() const override { return {&info_, 1}; }
  Status run(int /*partition*/, Views inputs, Views outputs, std::byte* /*workspace*/,
             const RunOptions& options) const override {
    if (options.profile != nullptr) options.profile->events.push_back({.backend = is_narrow_ ? "npu" : "cpu"});
    outputs[0].set(0, -1);
    for (int i = 0; i < 2 && is_narrow_; ++i) {
      if (std::fabs(inputs[i].get(0)) <= 100) continue;
      *options.input_at_fault = i;
      return fail(ErrorCode::kOutOfRange, "a value is beyond 100");
    }
    const double sum = inputs[0].get(0) + inputs[1].get(0);
    if (is_narrow_ && std::fabs(sum) > 100) return fail(ErrorCode::kOutOfRange, "add overflows");
    outputs[0].set(0, sum);
    return {};
  }

 private:
  bool is_narrow_;
  PartitionInfo info_{{kScalar, kScalar}, {kScalar}};
};

template <bool IsNarrow>
Result<std::unique_ptr<LoadedBackend>> load_adder(const Tree& /*data*/, std::span<const Bytes> /*constants*/,
                                                  const BackendSettings& /*settings*/, const MemoryBudget& /*memory*/) {
  cpu_loads += IsNarrow ? 0 : 1;
  return std::make_unique<Adder>(IsNarrow);
}

constexpr Backend kMocks[] = {{"npu", false, load_adder<true>}, {"cpu", false, load_adder<false>}};

// The program's method adds `x` to the state `total`, and returns the new total.
class RunningTotal : public testing::Test {
 protected:
  RunningTotal() {
    cpu_loads = 0;
    const schema::Plan plan{.slots = {{kScalar, Home::kState}, {kScalar, Home::kInput}, {kScalar, Home::kOutput}},
                            .steps = {{.inputs = {0, 1}, .outputs = {2}}},
                            .outputs = {2},
                            .state_writes = {{0, 2}}};
    description_.variants = {{"SM0", "", {{"npu"}}, {plan}}, {"cpu", "", {{"cpu"}}, {plan}}};
  }

  void add_in_a_branch() {
    description_.methods.push_back({"branch", {{"a", kScalar}, {"b", kScalar}}, {{"sum", kScalar}}, {}, true});
    for (schema::Variant& variant : description_.variants) {
      variant.plans.push_back({.method = 1,
                               .slots = {{kScalar, Home::kInput}, {kScalar, Home::kInput, 1}, {kScalar}},
                               .arena_bytes = kAlignment,
                               .steps = variant.plans[0].steps,
                               .outputs = {2}});
      variant.plans[0].steps = {
          {.kind = schema::StepKind::kIf, .methods = {1, 1}, .inputs = {1, 0, 1}, .outputs = {2}}};
    }
  }

  void load(std::span<const Backend> backends = kMocks) {
    const Bytes bytes = must(write_program(description_, {must(Tensor::allocate(kScalar)).bytes}));
    program_ = must(Program::load(std::make_shared<ProgramFile>(must(read_program(bytes))), backends, {"SM0"}));
    session_ = must(Session::create(program_));
  }

  static Result<float> add(Session& session, float x, const RunOptions& options) {
    DGN_LET(const auto sums, session.run(0, std::array{Input{{kScalar, reinterpret_cast<std::byte*>(&x)}}}, options));
    return *sums[0].view().as<float>();
  }
  Result<float> add(float x) { return add(*session_, x, {.profiling = Profiling::kBasic}); }
  std::string last_backend() { return session_->profile().back().backend; }
  double total() const { return session_->states()[0].get(0); }

  schema::Program description_{.methods = {{"forward", {{"x", kScalar}}, {{"y", kScalar}}}},
                               .states = {{"total", kScalar}}};
  std::shared_ptr<const Program> program_;
  std::unique_ptr<Session> session_;
};

TEST_F(RunningTotal, RunsOnlyTheCallThatIsOutOfRangeOnTheCpu) {
  load();
  EXPECT_EQ(must(add(60)), 60);
  EXPECT_EQ(cpu_loads, 0);
  EXPECT_EQ(must(add(-150)), -90);
  EXPECT_EQ(last_backend(), "cpu");
  EXPECT_EQ(session_->fallback_reason(), "the input 'x' is out of range for SM0: a value is beyond 100");
  EXPECT_EQ(must(add(1)), -89);
  EXPECT_EQ(last_backend(), "npu");
  EXPECT_EQ(session_->fallback_reason(), "");
}

TEST_F(RunningTotal, TakesTheCpusBranchesToo) {
  add_in_a_branch();
  load();
  EXPECT_EQ(must(add(500)), 500);
  EXPECT_EQ(last_backend(), "cpu");
}

TEST_F(RunningTotal, SharesTheCpuVariantThatListedShapesLoaded) {
  description_.variants[0].plans[0].only_for = {kScalar};
  load();
  EXPECT_EQ(must(add(500)), 500);
  EXPECT_EQ(cpu_loads, 1);
}

TEST_F(RunningTotal, LoadsTheCpuVariantOnceForAllSessions) {
  load();
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads)
    thread = std::thread([&] { EXPECT_EQ(must(add(*must(Session::create(program_)), 500, {})), 500); });
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(cpu_loads, 1);
}

TEST_F(RunningTotal, NamesTheInputAndKeepsTheStateWithoutACpuVariant) {
  description_.variants.pop_back();
  load();
  must(add(60));
  EXPECT_EQ(add(500).error().code(), ErrorCode::kOutOfRange);
  EXPECT_TRUE(fails_with(add(500), "the input 'x' is out of range for SM0: a value is beyond 100; scale the input"));
  EXPECT_TRUE(fails_with(add(70), "this call, in which the input 'x' reaches 70, is out of range for SM0: add"));
  EXPECT_EQ(total(), 60);
}

TEST_F(RunningTotal, NamesTheStateInABuildWithoutTheCpu) {
  load(std::span(kMocks).first(1));
  session_->states()[0].set(0, 500);
  EXPECT_TRUE(fails_with(add(1), "the state 'total' is out of range"));
  EXPECT_TRUE(fails_with(add(1), "a build that has the CPU backend"));
}

TEST_F(RunningTotal, DoesNotTakeABranchsInputForTheCallers) {
  description_.variants.pop_back();
  add_in_a_branch();
  load();
  EXPECT_TRUE(fails_with(add(-500), "the input 'x' reaches 500"));
}

TEST_F(RunningTotal, KeepsTheStateIfItIsInterruptedAtAnyMoment) {
  struct Countdown final : Interruption {
    bool is_requested(bool /*is_last*/) override { return left-- == 0; }
    int left = 0;
  } countdown;
  add_in_a_branch();
  load();
  // Each variant polls before the branch and before its step. The variant that finishes polls once more.
  for (int moment = 0; moment < 5; ++moment) {
    countdown.left = moment;
    EXPECT_TRUE(fails_with(add(*session_, 500, {.interruption = &countdown}), "interrupted"));
  }
  EXPECT_EQ(must(add(500)), 500);
}

}  // namespace
}  // namespace dragonet::test
