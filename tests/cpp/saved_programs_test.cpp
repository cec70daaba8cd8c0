// The files in tests/files were written on x86-64, each with a call and PyTorch's result in its metadata.
#include <atomic>
#include <cstdlib>

#include "backends/registry.h"
#include "base/file.h"
#include "base/record.h"
#include "eight_threads.h"
#include "runtime/session.h"
#include "support.h"

namespace {
std::atomic<int64_t> allocations;
}  // namespace

#if !defined(__SANITIZE_ADDRESS__)
void* operator new(size_t size) {
  ++allocations;
  void* memory = std::malloc(size + 1);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }
#endif

namespace dragonet::test {
namespace {

std::vector<Tensor> tensors_in(const Tree& list) {
  std::vector<Tensor> tensors;
  for (const Tree& item : *list.as<Tree::List>()) {
    const TensorView view =
        tensors.emplace_back(must(Tensor::allocate(must(parse<TensorType>(*item.find("type")))))).view();
    const auto values = must(parse<std::vector<double>>(*item.find("values")));
    for (int64_t i = 0; i < std::ssize(values); ++i) view.set(i, values[i]);
  }
  return tensors;
}

std::shared_ptr<const Program> load(const Bytes& bytes) {
  return must(
      Program::load(std::make_shared<ProgramFile>(must(read_program(bytes))), built_in_backends(), {"cpu", {2}}));
}

class SavedProgram : public testing::TestWithParam<const char*> {
 protected:
  SavedProgram()
      : bytes_(must(map_file(cat(TEST_FILES, "v1/", GetParam(), ".dgn")))),
        given_(tensors_in(*must(read_program(bytes_)).program.metadata.find("inputs"))),
        expected_(tensors_in(*must(read_program(bytes_)).program.metadata.find("outputs"))) {
    for (const Tensor& tensor : given_) inputs_.push_back({tensor.view()});
  }

  void expect_right(const std::vector<Tensor>& outputs) const {
    ASSERT_EQ(outputs.size(), expected_.size());
    for (size_t i = 0; i < outputs.size(); ++i) EXPECT_TRUE(is_close(expected_[i].view(), outputs[i].view()));
  }
  void expect_right_twice(const std::shared_ptr<const Program>& program) const {
    const auto session = must(Session::create(program));
    for (int round = 0; round < 2; ++round, session->reset()) expect_right(must(session->run(0, inputs_)));
  }

  Bytes bytes_;
  std::vector<Tensor> given_, expected_;
  std::vector<Input> inputs_;
};

TEST_P(SavedProgram, GivesPyTorchsResult) { expect_right_twice(load(bytes_)); }

TEST_P(SavedProgram, ServesThreadsWithSessionsOrProgramsOfTheirOwn) {
  const auto program = load(bytes_);
  on_eight_threads([&] { expect_right_twice(program); });
  on_eight_threads([&] { expect_right_twice(load(bytes_)); });
}

TEST_P(SavedProgram, ServesThreadsThatShareASession) {
  const auto session = must(Session::create(load(bytes_)));
  on_eight_threads([&] {
    const auto outputs = must(session->run(0, inputs_, {.profiling = Profiling::kBasic}));
    EXPECT_FALSE(session->profile().empty());
    if (session->program().file().program.states.empty()) expect_right(outputs);
    session->reset();
  });
  expect_right(must(session->run(0, inputs_)));
}

#if !defined(__SANITIZE_ADDRESS__)
TEST_P(SavedProgram, AllocatesNothingAfterItsFirstRun) {
  struct Reused final : Outputs {
    Result<std::byte*> place(size_t index, const TensorType& /*type*/) override { return tensors[index].view().data; }
    std::vector<Tensor> tensors;
  } outputs;
  const auto session = must(Session::create(load(bytes_)));
  outputs.tensors = must(session->run(0, inputs_));
  session->reset();
  const int64_t before = allocations;
  const Status status = session->run(0, inputs_, outputs);
  EXPECT_EQ(allocations, before);
  EXPECT_TRUE(status.ok());
}
#endif

INSTANTIATE_TEST_SUITE_P(Each, SavedProgram,
                         testing::Values("convnet", "transformer", "quantized", "indexing", "stateful", "dynamic",
                                         "loop", "chained", "half"),
                         [](const auto& test) { return std::string(test.param); });

}  // namespace
}  // namespace dragonet::test
