#pragma once

#include "generate/chunks.h"
#include "generate/encoder.h"
#include "generate/history.h"

namespace dragonet::llm {

// Supplies the embeddings of negative tokens, which stand for the rows of photos.
class GivenRows {
 public:
  virtual ~GivenRows() = default;

  virtual Result<const std::byte*> row_at(int64_t position, Interruption* interruption) = 0;
};

// Runs a generative model's methods, as schema.h describes them.
class Decoder {
 public:
  // If `mutual_rows` is not 0, negative tokens come in groups of that size, within which attention is bidirectional.
  Status open(const std::shared_ptr<const Program>& program, Rewinding rewinding, int64_t mutual_rows = 0);

  int64_t vocabulary() const { return logits_.type.shape[1]; }
  bool is_on_cpu() const { return chunking_.is_on_cpu; }
  const Program& program() const { return session_->program(); }
  Session& session() { return *session_; }
  // Returns the type of one token's embedding.
  const TensorType& embedding_type() const { return program().methods()[embed_].outputs[0].type; }
  History& history() { return history_; }
  const std::vector<std::string>& adapters() const { return adapters_; }
  // Returns the name of the adapter that the cache is computed with. It is empty for the base model, which is the
  // default.
  std::string_view adapter() const { return adapter_ == 0 ? std::string_view() : adapters_[adapter_ - 1]; }
  // Switching adapters empties the history, since the cached tokens are invalid for the new adapter. An error changes
  // nothing.
  Status choose_adapter(std::string_view name);
  Status expect_known(std::span<const Token> tokens) const;

  bool has_encoder() const { return encoder_.has_value(); }
  // Returns the type of the encoder's features, or of its longest token sequence. It has no axes if there is no
  // encoder.
  TensorType source_type() const { return encoder_ ? encoder_->source_type() : TensorType(); }
  // These run the encoder, whose result all later tokens attend to. They empty the history, even if they fail.
  Status encode(const Input& features, Interruption* interruption);
  Status encode(std::span<const Token> tokens, Interruption* interruption);

  // Adds tokens to the cache, and returns the last token's logits, which are valid until the next call. If `all_logits`
  // is not null, it receives the logits of every token. A token may be negative only if `given` is not null.
  Result<std::span<float>> feed(std::span<const Token> tokens, float* all_logits, Interruption* interruption,
                                GivenRows* given = nullptr);

  // Returns how many draft tokens `step` takes. It is 0 if the head has only one row, or the state cannot roll back.
  int64_t max_draft_tokens() const { return logits_.type.shape[0] - 1; }
  // Estimates the time that draft tokens add to a step, in units of a step without them.
  float draft_cost() const;
  // Acts like `feed` of the first token alone. The other tokens are draft tokens, which are computed in the same pass.
  Result<std::span<float>> step(std::span<const Token> tokens, Interruption* interruption);
  // If `token` is the last step's next draft token, acts like `feed` without running the model. Otherwise it does
  // nothing, and returns an empty span.
  std::span<float> accept(Token token);

 private:
  static constexpr int64_t kMostStepRows = 32;

  // Reads the graphs' lengths from the variant that the session runs. Returns the length of the head's longest graph.
  Result<int64_t> read_lengths();
  // Returns whether the session has just failed over to another variant. That variant has other graphs, so a call that
  // failed is worth retrying.
  Result<bool> follow_variant();
  // Returns the length of the graph that is to run next, and how many of the tokens it takes.
  Result<std::pair<int64_t, int64_t>> next_chunk(std::span<const Token> tokens, bool is_single) const;
  // Runs a graph of `length` on the tokens, into `hidden_`.
  Status run_layers(std::span<const Token> tokens, int64_t length, Interruption* interruption,
                    GivenRows* given = nullptr);
  // Runs the head on some rows of `hidden_`, into `logits_`.
  Status run_head(int64_t first, int64_t rows, Interruption* interruption);
  // Fills the first `length` rows of `embeddings_`, and returns them.
  Result<TensorView> embed(std::span<const Token> tokens, int64_t length, Interruption* interruption, GivenRows* given);
  void forget_tokens();

  std::unique_ptr<Session> session_;
  const Program* running_ = nullptr;  // The program whose lengths `chunking_` holds.
  int embed_ = 0, layers_ = 0, head_ = 0;
  Chunking chunking_;  // For the method `layers`.
  int64_t mutual_rows_ = 0;
  Tensor embeddings_, hidden_, logits_;
  History history_;
  std::optional<Encoder> encoder_;
  std::vector<std::string> adapters_;
  int64_t adapter_ = 0;  // The adapter input of `layers`: 0 for the base model, or 1 + an index into `adapters_`.
  // The last step's tokens. Their rows are in the cache, but the history holds only those that have been accepted.
  std::array<Token, kMostStepRows> stepped_{};
  int64_t stepped_count_ = 0, accepted_ = 0;
};

}  // namespace dragonet::llm
