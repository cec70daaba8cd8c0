#include <numeric>

#include "backends/cpu/kernels/kernel.h"
#include "base/half.h"
#include "generate/drafter.h"
#include "ops/cache.h"
#include "support.h"

namespace dragonet::test {
namespace {

using llm::Tokens;

Tokens counting(llm::Token first, int count) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

// A prompt and a reply that grows.
class Text {
 public:
  explicit Text(Tokens prompt) : tokens_(std::move(prompt)) { drafter_.restart(tokens_); }

  Tokens guesses_after(const Tokens& added) {
    tokens_.insert(tokens_.end(), added.begin(), added.end());
    Tokens extended = tokens_;
    drafter_.extend(extended, 7, 2);
    return {extended.begin() + std::ssize(tokens_), extended.end()};
  }

 private:
  Tokens tokens_;
  llm::Drafter drafter_;
};

TEST(Drafter, ContinuesOnlyALongMatchAndFindsItAgainAfterAnEdit) {
  Text text(counting(0, 100));
  EXPECT_EQ(text.guesses_after({500}), Tokens());
  EXPECT_EQ(text.guesses_after({10, 11}), Tokens());
  EXPECT_EQ(text.guesses_after(counting(12, 8)), counting(20, 7));
  EXPECT_EQ(text.guesses_after({501}), Tokens());
  EXPECT_EQ(text.guesses_after(counting(21, 8)), counting(29, 7));
}

TEST(Drafter, PrefersALongerMatchToALaterOne) {
  Text text(counting(0, 30));
  text.guesses_after({8, 9, 500});
  EXPECT_EQ(text.guesses_after(counting(0, 10)), counting(10, 7));
}

TEST(Drafter, ContinuesACycleThatIsShorterThanItsDraft) {
  EXPECT_EQ(Text({1, 2, 1, 2, 1, 2, 1, 2}).guesses_after({1, 2, 1}), Tokens({2, 1, 2, 1, 2, 1, 2}));
}

TEST(Drafter, BacksOffWhileItsDraftsAreRejectedAndThenResumes) {
  Text text(counting(0, 1000));
  int drafts = 0;
  for (int i = 0; i < 40; ++i) drafts += text.guesses_after(counting(20 * i, 8)).empty() ? 0 : 1;
  EXPECT_GE(drafts, 1);
  EXPECT_LE(drafts, 6);
  EXPECT_EQ(text.guesses_after(counting(900, 20)), counting(920, 7));
}

// Runs attention over one key head. Each token has the same query, key and value in every call.
class Attender {
 public:
  static constexpr int64_t kSlots = 160, kDepth = 20, kQueryHeads = 7;

  Attender(const ops::CachedAttention& op, const cpu::Isa& isa, int threads) : op_(op), isa_(&isa), threads_(threads) {
    Random r(1);
    for (Tensor& rows : rows_) rows = r.tensor({2 * kSlots * kQueryHeads, kDepth});
  }

  // Returns the result for `token`, from a call on `count` tokens that starts at `position`.
  std::vector<float> result(int64_t token, int64_t position, int64_t count) const {
    const Shape fresh = {1, 1, count, kDepth};
    const Shape cache = {1, 1, kSlots, kDepth};
    std::vector<Tensor> tensors;
    for (const Shape& shape : {Shape{1, kQueryHeads, count, kDepth}, fresh, fresh})
      tensors.push_back(must(Tensor::allocate({DType::kFloat32, shape})));
    for (int i = 0; i < 2; ++i) tensors.push_back(must(Tensor::allocate({DType::kFloat16, cache})));
    tensors.push_back(must(Tensor::allocate({DType::kInt64, {}})));
    tensors.back().view().set_integer(0, position);
    for (int64_t head = 0; head < kQueryHeads; ++head) {
      for (int64_t i = 0; i < count; ++i)
        copy_row(0, (position + i) * kQueryHeads + head, tensors[0], head * count + i);
    }
    for (const int kind : {1, 2}) {
      for (int64_t i = 0; i < count; ++i) copy_row(kind, position + i, tensors[kind], i);
      for (int64_t i = 0; i < position; ++i) copy_row(kind, i, tensors[kind + 2], i % kSlots);
    }
    const Tensor out = run(tensors);
    std::vector<float> found;
    for (int64_t head = 0; head < kQueryHeads; ++head) {
      const float* row = out.view().as<float>() + (head * count + token - position) * kDepth;
      found.insert(found.end(), row, row + kDepth);
    }
    return found;
  }

 private:
  void copy_row(int kind, int64_t from, const Tensor& to, int64_t row) const {
    const float* source = rows_[kind].view().as<float>() + from * kDepth;
    const TensorView target = to.view();
    for (int64_t i = 0; i < kDepth; ++i) target.set(row * kDepth + i, from_half(to_half(source[i])));
  }

  Tensor run(const std::vector<Tensor>& tensors) const {
    Types types;
    std::vector<TensorView> inputs;
    for (const Tensor& tensor : tensors) {
      types.push_back(tensor.type);
      inputs.push_back(tensor.view());
    }
    Tensor out = must(Tensor::allocate(types[0]));
    cpu::WeightCache weights;
    const cpu::Kernel kernel = must(cpu::prepare_cached_attention(
        {op_, types, {&out.type, 1}, nullptr, *isa_, Threads(threads_), weights, MemoryBudget(), nullptr}));
    std::vector<std::byte> scratch(kernel.scratch_bytes);
    const TensorView output = out.view();
    kernel.run({inputs, {&output, 1}, scratch.data()});
    return out;
  }

  Op op_;
  const cpu::Isa* isa_;
  int threads_;
  std::array<Tensor, 3> rows_;  // Queries, keys and values.
};

TEST(CachedAttention, GivesEachOfEightTokensTheBitsThatItGetsAlone) {
  for (const cpu::Isa* isa : cpu::supported_isas()) {
    for (const int threads : {1, 2}) {
      // Two threads start to split the keys at position 64, and the ring cache wraps after position 160.
      for (const int64_t position : {0, 60, 156}) {
        const Attender attender({{100, true}, 0.3}, *isa, threads);
        for (const int64_t token : {position, position + 3, position + 7}) {
          EXPECT_EQ(attender.result(token, position, 8), attender.result(token, token, 1))
              << cat("token ", token, " on ", isa->name, " with ", threads, " threads");
        }
      }
    }
  }
}

}  // namespace
}  // namespace dragonet::test
