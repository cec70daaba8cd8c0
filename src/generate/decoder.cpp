#include "generate/decoder.h"

#include <cmath>

#include "base/record.h"
#include "generate/method_calls.h"

namespace dragonet::llm {

Status Decoder::open(const std::shared_ptr<const Program>& program, Rewinding rewinding, int64_t mutual_rows) {
  DGN_LET(embed_, program->find_method("embed"));
  DGN_LET(layers_, program->find_method("layers"));
  DGN_LET(head_, program->find_method("head"));
  if (const Tree* names = program->file().program.language_model.find("adapters"))
    DGN_TRY(from_tree(*names, adapters_));
  mutual_rows_ = mutual_rows;
  DGN_LET(session_, Session::create(program));
  DGN_LET(int64_t head_rows, read_lengths());
  const int64_t longest = std::max(chunking_.lengths.back(), mutual_rows);
  const schema::Method& head = program->methods()[head_];
  const std::vector<schema::Port>& embedded = program->methods()[embed_].outputs;
  DGN_REQUIRE(embedded.size() == 1 && embedded[0].type.rank() > 0 && program->methods()[layers_].outputs.size() == 1 &&
                  head.inputs.size() == 1 && head.outputs.size() == 1 && head.outputs[0].type.elements() > 0 &&
                  head.outputs[0].type.elements() <= INT32_MAX,
              "its methods 'embed', 'layers' and 'head' do not have a language model's signatures");
  const TensorType hidden{DType::kFloat32, {longest, head.inputs[0].type.elements()}};
  TensorType embeddings = embedded[0].type;
  embeddings.shape[0] = longest;
  DGN_LET(hidden_, allocate_for(*program, hidden));
  DGN_LET(embeddings_, allocate_for(*program, embeddings));
  if (const Result<int> encode = program->find_method("encode"); encode.ok())
    DGN_TRY(encoder_.emplace().open(*session_, *encode));
  chunking_.most_padding = rewinding.most_padding();
  DGN_TRY(history_.open(*session_, std::move(rewinding)));
  if (head_rows > kMostStepRows || std::ranges::count(chunking_.lengths, head_rows) == 0 ||
      head_rows > chunking_.most_padding)
    head_rows = 1;
  DGN_LET(logits_, allocate_for(*program, {DType::kFloat32, {head_rows, head.outputs[0].type.elements()}}));
  return {};
}

Result<int64_t> Decoder::read_lengths() {
  const Program& running = session_->running();
  std::vector<int64_t> lengths;
  int64_t head_rows = 1;
  for (const schema::Plan& plan : running.variant().plans) {
    if (plan.position_input >= 0 || plan.only_for.empty() || plan.only_for[0].rank() == 0) continue;
    const int64_t rows = plan.only_for[0].shape[0];
    // The buffers were made for the first variant's longest.
    if (plan.method == layers_ && (running_ == nullptr || rows <= hidden_.type.shape[0])) lengths.push_back(rows);
    if (plan.method == head_) head_rows = std::max(head_rows, rows);
  }
  std::ranges::sort(lengths);
  DGN_REQUIRE(mutual_rows_ == 0 || std::erase(lengths, mutual_rows_) > 0,
              "its method 'layers' has no graph for the tokens of a photo");
  DGN_REQUIRE(!lengths.empty() && lengths[0] == 1, "its method 'layers' has no graph for a single token");
  running_ = &running;
  chunking_.lengths = std::move(lengths);
  chunking_.is_on_cpu = running.variant().target == "cpu";
  return head_rows;
}

Result<bool> Decoder::follow_variant() {
  if (running_ == &session_->running()) return false;
  DGN_LET(const int64_t head_rows, read_lengths());
  // Drafting needs graphs of both the layers and the head for as many rows as `logits_` has.
  if (head_rows != logits_.type.shape[0] || std::ranges::count(chunking_.lengths, head_rows) == 0)
    logits_.type.shape[0] = 1;
  return true;
}

Status Decoder::choose_adapter(std::string_view name) {
  int64_t chosen = 0;
  if (!name.empty()) {
    DGN_REQUIRE(!adapters_.empty(), "there is no adapter '", name, "', as the model was compiled without any");
    chosen = std::ranges::find(adapters_, name) - adapters_.begin() + 1;
    DGN_REQUIRE(chosen <= std::ssize(adapters_), "there is no adapter '", name, "'; the model has ", join(adapters_));
  }
  if (std::exchange(adapter_, chosen) != chosen) forget_tokens();
  return {};
}

Status Decoder::expect_known(std::span<const Token> tokens) const {
  for (const Token token : tokens)
    DGN_REQUIRE(token >= 0 && token < vocabulary(), "there is no token ", token, " in a vocabulary of ", vocabulary());
  return {};
}

Status Decoder::encode(const Input& features, Interruption* interruption) {
  DGN_REQUIRE(encoder_.has_value(), "the model has no encoder");
  forget_tokens();
  return encoder_->encode(features, interruption);
}

Status Decoder::encode(std::span<const Token> tokens, Interruption* interruption) {
  DGN_REQUIRE(encoder_.has_value(), "the model has no encoder");
  forget_tokens();
  return encoder_->encode(tokens, interruption);
}

void Decoder::forget_tokens() {
  history_.keep_up_to(0);
  stepped_count_ = 0;
}

Result<TensorView> Decoder::embed(std::span<const Token> tokens, int64_t length, Interruption* interruption,
                                  GivenRows* given) {
  TensorView rows = embeddings_.view();
  rows.type.shape[0] = 1;
  TensorView row = rows;
  int64_t position = std::ssize(history_.tokens());
  for (int64_t token : tokens) {
    if (token < 0 && given != nullptr) {
      DGN_LET(const std::byte* const own, given->row_at(position, interruption));
      std::copy_n(own, row.type.bytes(), row.data);
    } else {
      const Input input{{{DType::kInt64, {1}}, reinterpret_cast<std::byte*>(&token)}};
      DGN_TRY(run_into(*session_, embed_, {&input, 1}, row, nullptr));
    }
    ++position;
    row.data += row.type.bytes();
  }
  rows.type.shape[0] = length;
  // The padding repeats the last token, because zeros could be outside the calibrated ranges.
  for (; row.data < rows.data + rows.type.bytes(); row.data += row.type.bytes())
    std::copy_n(row.data - row.type.bytes(), row.type.bytes(), row.data);
  return rows;
}

Status Decoder::run_layers(std::span<const Token> tokens, int64_t length, Interruption* interruption,
                           GivenRows* given) {
  stepped_count_ = 0;
  DGN_LET(const TensorView rows, embed(tokens, length, interruption, given));
  int64_t position = std::ssize(history_.tokens());
  const std::array inputs = {Input{rows}, scalar_input(position), scalar_input(adapter_)};
  return run_into(*session_, layers_, std::span(inputs).first(adapters_.empty() ? 2 : 3), hidden_.view(), interruption);
}

Status Decoder::run_head(int64_t first, int64_t rows, Interruption* interruption) {
  const int64_t width = hidden_.type.shape[1];
  const Input input{{{DType::kFloat32, {rows, width}}, hidden_.view().data + first * width * 4}};
  return run_into(*session_, head_, {&input, 1}, logits_.view(), interruption);
}

Result<std::pair<int64_t, int64_t>> Decoder::next_chunk(std::span<const Token> tokens, bool is_single) const {
  const auto is_given = [](Token token) { return token < 0; };
  int64_t count = std::ssize(tokens);
  if (mutual_rows_ > 0 && is_given(tokens[0])) {
    DGN_REQUIRE(count >= mutual_rows_ && std::ranges::all_of(tokens.first(mutual_rows_), is_given),
                "the tokens of a photo are not consecutive");
    return std::pair(mutual_rows_, mutual_rows_);
  }
  if (mutual_rows_ > 0) count = std::ranges::find_if(tokens, is_given) - tokens.begin();
  const int64_t length = is_single ? 1 : chunking_.next_length(count);
  return std::pair(length, std::min(count, length));
}

Result<std::span<float>> Decoder::feed(std::span<const Token> tokens, float* all_logits, Interruption* interruption,
                                       GivenRows* given) {
  for (const Token& token : tokens) {
    if (token >= 0 || given == nullptr) DGN_TRY(expect_known({&token, 1}));
  }
  // A chat's next prompt may differ in the last few tokens of this one, where a template opens the reply.
  constexpr int64_t kUncertainTokens = 16;
  const std::span logits(logits_.view().as<float>(), vocabulary());
  // The CPU fallback has other graph lengths than an accelerator, so an out-of-range chunk is rerun one token at a
  // time.
  int64_t singly = 0;
  while (!tokens.empty()) {
    const int64_t left = std::ssize(tokens);
    DGN_LET(const auto chunk, next_chunk(tokens, singly-- > 0));
    const int64_t length = chunk.first;
    const auto part = tokens.first(chunk.second);
    if (all_logits == nullptr && left >= kUncertainTokens && left - std::ssize(part) < kUncertainTokens)
      DGN_TRY(history_.save());
    const Status status = run_layers(part, length, interruption, given);
    DGN_LET(const bool has_failed_over, follow_variant());
    if (!status.ok() && has_failed_over) continue;
    if (!status.ok() && status.error().code() == ErrorCode::kOutOfRange && length > 1 && length != mutual_rows_) {
      singly = std::ssize(part);
      continue;
    }
    DGN_TRY(status);
    tokens = tokens.subspan(part.size());
    history_.add(part, length);
    for (int64_t row = 0; row < std::ssize(part); ++row) {
      if (all_logits == nullptr && !(tokens.empty() && row + 1 == std::ssize(part))) continue;
      DGN_TRY(run_head(row, 1, interruption));
      if (all_logits != nullptr) all_logits = std::ranges::copy(logits, all_logits).out;
    }
  }
  return logits;
}

float Decoder::draft_cost() const {
  // By Qualcomm's cycle counts, the NPU's layers take about 10% longer. The CPU also converts each draft token's
  // logits.
  if (!chunking_.is_on_cpu) return 0.25F;
  // On the CPU, the rows share the cost of reading weights, but little of attention. Attention is half of a step at
  // about this position.
  constexpr float kEvenPosition = 4096;
  const auto position = static_cast<float>(history_.tokens().size());
  return (2 * kEvenPosition + 6 * position) / (kEvenPosition + position);
}

Result<std::span<float>> Decoder::step(std::span<const Token> tokens, Interruption* interruption) {
  const int64_t rows = max_draft_tokens() + 1;
  // Every step counts as having written its draft rows, so what a later prompt can reuse does not depend on drafting.
  history_.add({}, rows);
  if (tokens.size() > 1) {
    Status status = run_layers(tokens, rows, interruption);
    if (status.ok()) status = run_head(0, rows, interruption);
    DGN_LET(const bool has_failed_over, follow_variant());
    // A wrong draft token may overflow where the reply itself would not, so the real token is then rerun alone.
    if (!status.ok() && !has_failed_over && status.error().code() != ErrorCode::kOutOfRange) return status.error();
    if (status.ok() && !has_failed_over && !std::isnan(*logits_.view().as<float>())) {
      stepped_count_ = std::ranges::copy(tokens, stepped_.begin()).out - stepped_.begin();
      accepted_ = 0;
      return accept(tokens[0]);
    }
  }
  return feed(tokens.first(1), nullptr, interruption);
}

std::span<float> Decoder::accept(Token token) {
  if (accepted_ >= stepped_count_ || stepped_[accepted_] != token) return {};
  history_.add({&token, 1}, max_draft_tokens() + 1);
  return {logits_.view().as<float>() + accepted_++ * vocabulary(), static_cast<size_t>(vocabulary())};
}

}  // namespace dragonet::llm
