// The files in tests/files were written on x86-64, each with a call and PyTorch's result in its metadata.
#include <atomic>
#include <cstdlib>

#include "backends/registry.h"
#include "base/file.h"
#include "base/record.h"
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

Result<std::unique_ptr<Session>> open(const Bytes& bytes) {
  DGN_LET(ProgramFile file, read_program(bytes));
  DGN_LET(auto program,
          Program::load(std::make_shared<ProgramFile>(std::move(file)), built_in_backends(), {"cpu", {2}}));
  return Session::create(std::move(program));
}

class SavedProgram : public testing::TestWithParam<const char*> {
 protected:
  SavedProgram()
      : bytes_(must(map_file(cat(TEST_FILES, "v1/", GetParam(), ".dgn")))),
        given_(tensors_in(*must(read_program(bytes_)).program.metadata.find("inputs"))),
        expected_(tensors_in(*must(read_program(bytes_)).program.metadata.find("outputs"))) {
    for (const Tensor& tensor : given_) inputs_.push_back({tensor.view()});
  }

  Bytes bytes_;
  std::vector<Tensor> given_, expected_;
  std::vector<Input> inputs_;
};

TEST_P(SavedProgram, GivesPyTorchsResult) {
  const auto session = must(open(bytes_));
  for (int round = 0; round < 2; ++round, session->reset()) {
    const std::vector<Tensor> outputs = must(session->run(0, inputs_));
    ASSERT_EQ(outputs.size(), expected_.size());
    for (size_t i = 0; i < outputs.size(); ++i) EXPECT_TRUE(is_close(expected_[i].view(), outputs[i].view()));
  }
}

#if !defined(__SANITIZE_ADDRESS__)
TEST_P(SavedProgram, AllocatesNothingAfterItsFirstRun) {
  struct Reused final : Outputs {
    Result<std::byte*> place(size_t index, const TensorType& /*type*/) override { return tensors[index].view().data; }
    std::vector<Tensor> tensors;
  } outputs;
  const auto session = must(open(bytes_));
  outputs.tensors = must(session->run(0, inputs_));
  session->reset();
  const int64_t before = allocations;
  const Status status = session->run(0, inputs_, outputs);
  EXPECT_EQ(allocations, before);
  EXPECT_TRUE(status.ok());
}
#endif

// Replaces the `skip`th number, flag or list.
Tree mutated(const Tree& tree, int64_t& skip, Random& r) {
  if (const auto* map = tree.as<Tree::Map>()) {
    Tree::Map copy;
    for (const auto& [key, value] : *map) {
      const bool is_read = key != "metadata" && key != "structure" && key != "placement";
      copy.push_back({key, is_read ? mutated(value, skip, r) : Tree(key == "placement" ? Tree(Tree::List()) : Tree())});
    }
    return copy;
  }
  if (const auto* list = tree.as<Tree::List>()) {
    Tree::List copy;
    for (const Tree& item : *list) copy.push_back(mutated(item, skip, r));
    if (!copy.empty() && skip-- == 0) r.one_in(2) ? copy.pop_back() : copy.push_back(Tree(copy[0]));
    return copy;
  }
  if (const auto* number = tree.as<int64_t>(); number != nullptr && skip-- == 0) {
    return r.pick<int64_t>({*number + 1, *number - 1, *number * 2, 0, 1, -1, 64, INT32_MAX, INT64_MAX, INT64_MIN});
  }
  if (const auto* flag = tree.as<bool>(); flag != nullptr && skip-- == 0) return !*flag;
  return tree;
}

// With valid checksums, so that only validation stands between the change and the kernels.
TEST_P(SavedProgram, RunsOrIsRefusedHoweverItsDescriptionIsChanged) {
  const Container original = must(read_container(bytes_));
  Random r(0);
  int64_t places = -1;
  mutated(original.description, places, r);
  const char* rounds = std::getenv("DRAGONET_FUZZ_ROUNDS");
  int refused = 0;
  for (long round = rounds != nullptr ? std::strtol(rounds, nullptr, 10) : 100; round > 0; --round) {
    int64_t skip = r.between(0, -places - 2);
    const auto session = open(must(write_container({mutated(original.description, skip, r), original.constants})));
    // A changed loop may rightly never end.
    const bool runs = session.ok() && (GetParam() == std::string_view("loop") || (*session)->run(0, inputs_).ok());
    refused += runs ? 0 : 1;
  }
  EXPECT_GT(refused, 20);
}

INSTANTIATE_TEST_SUITE_P(Each, SavedProgram,
                         testing::Values("convnet", "transformer", "quantized", "indexing", "stateful", "dynamic",
                                         "loop", "chained", "half"),
                         [](const auto& test) { return std::string(test.param); });

}  // namespace
}  // namespace dragonet::test
