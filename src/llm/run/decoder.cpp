#include "llm/run/decoder.h"

namespace dragonet::llm {
namespace {

struct OneOutput final : Outputs {
  explicit OneOutput(const Tensor& given) : room(given) {}

  Result<std::byte*> place(size_t /*index*/, const TensorType& type) override {
    DGN_REQUIRE(type.dtype == DType::kFloat32 && type.bytes() <= room.type.bytes(), "a method gives ", type, ", not ",
                room.type);
    return room.view().data;
  }

  const Tensor& room;
};

}  // namespace

Status Decoder::open(const std::shared_ptr<const Program>& program) {
  DGN_LET(layers_, program->find_method("layers"));
  DGN_LET(head_, program->find_method("head"));
  for (const schema::Plan& plan : program->variant().plans) {
    if (plan.method == layers_ && !plan.only_for.empty()) lengths_.push_back(plan.only_for[0].elements());
  }
  std::ranges::sort(lengths_);
  const schema::Method& head = program->methods()[head_];
  DGN_REQUIRE(!lengths_.empty() && lengths_[0] == 1 && program->methods()[layers_].outputs.size() == 1 &&
                  head.inputs.size() == 1 && head.outputs.size() == 1 && head.outputs[0].type.elements() > 0 &&
                  head.outputs[0].type.elements() <= INT32_MAX,
              "its methods are not a language model's");
  const TensorType hidden{DType::kFloat32, {lengths_.back(), head.inputs[0].type.elements()}};
  DGN_TRY(hidden.validate());
  const auto allocate = [&](const TensorType& type) -> Result<Tensor> {
    DGN_LET(const Buffer buffer, program->memory().allocate(type.bytes()));
    return Tensor{type, buffer.bytes()};
  };
  DGN_LET(hidden_, allocate(hidden));
  DGN_LET(tokens_, allocate({DType::kInt64, {lengths_.back()}}));
  DGN_LET(logits_, allocate({DType::kFloat32, head.outputs[0].type.shape}));
  DGN_LET(session_, Session::create(program));
  return {};
}

Status Decoder::run(int method, std::span<const Input> inputs, const Tensor& room, Interruption* interruption) {
  OneOutput output(room);
  return session_->run(method, inputs, output, {.interruption = interruption});
}

int64_t Decoder::next_length(int64_t tokens) const {
  // Reading the weights takes a run about as long as computing this many tokens does.
  constexpr int64_t kWeightsInTokens = 6;
  if (tokens >= lengths_.back()) return lengths_.back();
  const auto padded = std::ranges::lower_bound(lengths_, tokens);
  if (*padded == tokens) return tokens;
  const int64_t shorter = *(padded - 1);
  return divide_up(tokens, shorter) * (kWeightsInTokens + shorter) < kWeightsInTokens + *padded ? shorter : *padded;
}

Result<std::span<float>> Decoder::feed(std::span<const Token> tokens, float* all_logits, Interruption* interruption) {
  for (const Token token : tokens)
    DGN_REQUIRE(token >= 0 && token < vocabulary(), "there is no token ", token, " in a vocabulary of ", vocabulary());
  const std::span logits(logits_.view().as<float>(), vocabulary());
  const int64_t width = hidden_.type.shape[1];
  // The CPU variant has other lengths than an accelerator's, so tokens that are out of range go one at a time.
  int64_t singly = 0;
  while (!tokens.empty()) {
    const int64_t left = std::ssize(tokens);
    const int64_t length = singly-- > 0 ? 1 : next_length(left);
    const auto part = tokens.first(std::min(left, length));
    // What follows them is padding, whose rows of the cache later tokens overwrite.
    std::ranges::copy(part, tokens_.view().as<int64_t>());
    int64_t position = std::ssize(cached_);
    const std::array inputs = {Input{{{DType::kInt64, {length}}, tokens_.view().data}},
                               Input{{{DType::kInt64, {}}, reinterpret_cast<std::byte*>(&position)}}};
    const Status status = run(layers_, inputs, hidden_, interruption);
    if (!status.ok() && status.error().code() == ErrorCode::kOutOfRange && length > 1) {
      singly = std::ssize(part);
      continue;
    }
    DGN_TRY(status);
    tokens = tokens.subspan(part.size());
    cached_.insert(cached_.end(), part.begin(), part.end());
    for (int64_t row = 0; row < std::ssize(part); ++row) {
      if (all_logits == nullptr && !(tokens.empty() && row + 1 == std::ssize(part))) continue;
      DGN_TRY(run(head_, std::array{Input{{{DType::kFloat32, {1, width}}, hidden_.view().data + row * width * 4}}},
                  logits_, interruption));
      if (all_logits != nullptr) all_logits = std::ranges::copy(logits, all_logits).out;
    }
  }
  return logits;
}

}  // namespace dragonet::llm
