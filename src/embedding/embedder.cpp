#include "embedding/embedder.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace dragonet::embedding {
namespace {

// Short texts are batched, so that each weight is read once for all of them. More tokens would outgrow the CPU's
// caches.
constexpr int64_t kBatchTokens = 256;
// A text in a batch has at most one token of padding for every this many tokens.
constexpr int64_t kTokensPerPadding = 8;
// PyTorch's `normalize` divides by at least this.
constexpr double kLeastNorm = 1e-12;

bool is_embedding_model(const Program& program) {
  const auto* name = program.file().program.task.find_as<std::string>("name");
  return name != nullptr && *name == kTaskName;
}

}  // namespace

Result<std::unique_ptr<Embedder>> Embedder::create(const std::shared_ptr<const Program>& program) {
  DGN_REQUIRE(is_embedding_model(*program), "it is not an embedding model; make one with dragonet.embedding.compile");
  auto embedder = std::make_unique<Embedder>();
  const Status status = [&]() -> Status {
    DGN_LET(embedder->inputs_, TextInputs::create(program->file().program.task));
    return embedder->find_lengths(*program);
  }();
  if (!status.ok()) return fail(ErrorCode::kInvalidFile, "its embedding model is damaged: ", status.error().message());
  DGN_LET(embedder->session_, Session::create(program));
  return embedder;
}

Status Embedder::find_lengths(const Program& program) {
  const schema::Method* method = program.methods().empty() ? nullptr : program.methods().data();
  DGN_REQUIRE(method != nullptr && method->inputs.size() == 3 && method->inputs[0].type.rank() == 2 &&
                  method->outputs.size() == 1 && method->outputs[0].type.rank() == 2 &&
                  method->outputs[0].type.shape[1] >= width(),
              "its method does not take ids, a mask and pooling weights, and return vectors");
  const schema::Port& ids = method->inputs[0];
  for (const schema::Plan& plan : program.variant().plans) {
    if (plan.method != 0) continue;
    if (plan.only_for.empty() && ids.extent(1) != nullptr) continue;
    const TensorType& type = plan.only_for.empty() ? ids.type : plan.only_for[0];
    DGN_REQUIRE(type.rank() == 2 && type.shape[1] > 0, "one of its graphs takes no tokens");
    lengths_.push_back(type.shape[1]);
  }
  std::ranges::sort(lengths_);
  if (ids.extent(1) != nullptr) shortest_ = std::clamp<int64_t>(ids.extent(1)->least, 1, max_tokens());
  if (ids.extent(0) != nullptr && lengths_.empty()) most_rows_ = ids.extent(0)->most;
  return {};
}

// A text that is longer than all of the accelerator's graphs runs on the file's CPU variant.
int64_t Embedder::padded_length(const llm::Tokens& tokens) const {
  const auto fitting = std::ranges::lower_bound(lengths_, std::ssize(tokens));
  return fitting != lengths_.end() ? *fitting : std::max(std::ssize(tokens), shortest_);
}

// Returns how many of `rows`, which are sorted longest first, run in one batch with the first.
size_t Embedder::batch_size(const TokenizedTexts& texts, std::span<const size_t> rows) const {
  const int64_t length = padded_length(texts.tokens[rows[0]]);
  const int64_t most = std::min({most_rows_, kBatchTokens / length, std::ssize(rows)});
  int64_t count = 1;
  while (count < most && (length - std::ssize(texts.tokens[rows[count]])) * kTokensPerPadding <= length) ++count;
  return count;
}

Status Embedder::run(const TokenizedTexts& texts, std::span<const size_t> rows, std::span<float> vectors,
                     Interruption* interruption) const {
  const int64_t length = padded_length(texts.tokens[rows[0]]);
  DGN_LET(const std::vector<Tensor> tensors, inputs_.pad(texts, rows, length, session_->program().memory()));
  const std::array<Input, 3> inputs = {{{tensors[0].view()}, {tensors[1].view()}, {tensors[2].view()}}};
  RunOptions options;
  options.interruption = interruption;
  DGN_LET(const std::vector<Tensor> results, session_->run(0, inputs, options));
  const TensorView pooled = results[0].view();
  DGN_REQUIRE(pooled.type.dtype == DType::kFloat32 && pooled.type.rank() == 2 &&
                  pooled.type.shape[0] == std::ssize(rows) && pooled.type.shape[1] >= width(),
              "the model gave ", pooled.type, " for ", rows.size(), " texts");
  const auto* from = reinterpret_cast<const float*>(pooled.data);
  for (const size_t row : rows) {
    const float* end = from + pooled.type.shape[1];
    const double squares = std::accumulate(from, end, 0.0, [](double sum, double x) { return sum + x * x; });
    const double norm = inputs_.data().normalizes ? std::max(std::sqrt(squares), kLeastNorm) : 1;
    std::transform(from, from + width(), &vectors[row * width()],
                   [&](double x) { return static_cast<float>(x / norm); });
    from = end;
  }
  return {};
}

Status Embedder::embed(std::span<const std::string_view> texts, const PromptChoice& prompt, std::span<float> vectors,
                       Interruption* interruption) const {
  // Texts are tokenized and sorted by length in groups of this size, which bounds the memory for their tokens.
  constexpr size_t kGroup = 1024;
  DGN_REQUIRE(vectors.size() / width() >= texts.size(), "the output has room for ", vectors.size(), " numbers, and ",
              texts.size(), " texts need ", width(), " each");
  for (size_t first = 0; first < texts.size() || first == 0; first += kGroup) {
    const auto group = texts.subspan(first, std::min(kGroup, texts.size() - first));
    DGN_LET(const TokenizedTexts tokenized, inputs_.tokenize(group, prompt, first));
    std::vector<size_t> order(group.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, std::greater(), [&](size_t row) { return tokenized.tokens[row].size(); });
    for (std::span<const size_t> rest = order; !rest.empty();) {
      const size_t count = batch_size(tokenized, rest);
      DGN_TRY(run(tokenized, rest.first(count), vectors.subspan(first * width()), interruption));
      rest = rest.subspan(count);
    }
  }
  return {};
}

}  // namespace dragonet::embedding
