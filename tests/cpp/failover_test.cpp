// A language model whose accelerator fails in the middle of a reply. The CPU plays that accelerator.
#include "backends/cpu/run/cpu_backend.h"
#include "base/file.h"
#include "generate/language_model.h"
#include "support.h"

namespace dragonet::test {
namespace {

int runs_left = 0;
int range_errors_left = 0;

class Failing final : public LoadedBackend {
 public:
  explicit Failing(std::unique_ptr<LoadedBackend> cpu) : cpu_(std::move(cpu)) {}

  std::span<const PartitionInfo> partitions() const override { return cpu_->partitions(); }
  Status run(int partition, Views inputs, Views outputs, std::byte* workspace,
             const RunOptions& options) const override {
    if (range_errors_left > 0) return fail(ErrorCode::kOutOfRange, "it is out of range, ", --range_errors_left);
    if (runs_left-- <= 0) return fail(ErrorCode::kBackend, "it has stopped");
    return cpu_->run(partition, inputs, outputs, workspace, options);
  }

 private:
  std::unique_ptr<LoadedBackend> cpu_;
};

Result<std::unique_ptr<LoadedBackend>> load_failing(const Tree& data, std::span<const Bytes> constants,
                                                    const BackendSettings& settings, const MemoryBudget& memory) {
  DGN_LET(auto cpu, cpu::kBackend.load(data, constants, settings, memory));
  return std::make_unique<Failing>(std::move(cpu));
}

// Returns the reply, and the target of the variant that finished it.
std::pair<std::string, std::string> reply_failing_after(int runs) {
  auto file = std::make_shared<ProgramFile>(must(read_program(must(read_file(TEST_FILES "v1/llama.dgn")))));
  std::vector<schema::Variant>& variants = file->program.variants;
  variants.push_back(schema::Variant(variants[0]));
  variants[0].target = "SM0";
  variants[0].backends[0].name = "npu";
  // As in a real file, the CPU lacks the lengths in which the accelerator takes a prompt.
  std::erase_if(variants[1].plans,
                [](const schema::Plan& plan) { return !plan.only_for.empty() && plan.only_for[0].shape[0] > 1; });
  const std::array backends = {cpu::kBackend, Backend{"npu", false, load_failing}};
  const auto program = must(Program::load(file, backends, {.settings = {.options = {.log_level = LogLevel::kOff}}}));
  const auto model = must(llm::LanguageModel::create(program));
  runs_left = runs;
  must(model->start({5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}, {.sampling = {.temperature = 0}, .max_new_tokens = 4}));
  std::string text;
  while (const auto pieces = must(model->next())) text += ' ';
  return {text + *model->last_reply().find("answer")->as<std::string>(), program->current().variant().target};
}

TEST(Failover, DoesNotChangeTheReply) {
  const auto [text, target] = reply_failing_after(1000);
  EXPECT_EQ(target, "SM0");
  for (const int runs : {0, 1, 2, 3, 5})
    EXPECT_EQ(reply_failing_after(runs), std::pair(text, std::string("cpu"))) << runs;
}

class ZeroRows final : public llm::GivenRows {
 public:
  Result<const std::byte*> row_at(int64_t /*position*/, Interruption* /*interruption*/) override { return row_.data(); }

 private:
  std::array<std::byte, 4096> row_{};
};

// Other tokens are then retried one at a time, but a photo's tokens attend to each other and cannot be split.
TEST(Failover, APhotoThatIsOutOfRangeIsAnErrorAndIsNotRetried) {
  auto file = std::make_shared<ProgramFile>(must(read_program(must(read_file(TEST_FILES "v1/llama.dgn")))));
  file->program.variants[0].backends[0].name = "npu";
  const std::array backends = {Backend{"npu", false, load_failing}};
  const auto program = must(Program::load(file, backends, {.settings = {.options = {.log_level = LogLevel::kOff}}}));
  int64_t photo_rows = 1;
  for (const schema::Plan& plan : file->program.variants[0].plans)
    photo_rows = std::max(photo_rows, plan.only_for.empty() ? 1 : plan.only_for[0].shape[0]);
  llm::Decoder decoder;
  must(decoder.open(program, {}, photo_rows));
  ZeroRows rows;
  runs_left = 1000;
  range_errors_left = 10;
  EXPECT_TRUE(fails_with(decoder.feed(llm::Tokens(photo_rows, -1), nullptr, nullptr, &rows), "out of range"));
  EXPECT_EQ(std::exchange(range_errors_left, 0), 9);
}

}  // namespace
}  // namespace dragonet::test
