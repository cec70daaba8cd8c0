#pragma once

#include "generate/chunks.h"
#include "generate/encoder.h"
#include "generate/history.h"

namespace dragonet::llm {

// Gives the embeddings of the negative tokens, which stand for the rows of photos.
class GivenRows {
 public:
  virtual ~GivenRows() = default;

  virtual Result<const std::byte*> row_at(int64_t position, Interruption* interruption) = 0;
};

// Runs a generative model's methods, as schema.h describes them.
class Decoder {
 public:
  // If `mutual_rows` is not 0, negative tokens come in runs of so many, which all see each other.
  Status open(const std::shared_ptr<const Program>& program, Rewinding rewinding, int64_t mutual_rows = 0);

  int64_t vocabulary() const { return logits_.type.shape[1]; }
  bool is_on_cpu() const { return chunking_.is_on_cpu; }
  const Program& program() const { return session_->program(); }
  Session& session() { return *session_; }
  // That of one token's embedding.
  const TensorType& embedding_type() const { return program().methods()[embed_].outputs[0].type; }
  History& history() { return history_; }
  const std::vector<std::string>& adapters() const { return adapters_; }
  // The name of the adapter that the cache is computed with. It is empty for the base alone, as at the start.
  std::string_view adapter() const { return adapter_ == 0 ? std::string_view() : adapters_[adapter_ - 1]; }
  // Another choice than the last empties the history, since no token in the cache holds for it. An error does not.
  Status choose_adapter(std::string_view name);
  Status expect_known(std::span<const Token> tokens) const;

  bool has_encoder() const { return encoder_.has_value(); }
  // That of the encoder's features, or of its longest row of tokens. It has no axes if there is no encoder.
  TensorType source_type() const { return encoder_ ? encoder_->source_type() : TensorType(); }
  // These run the encoder, whose result all later tokens attend to. They empty the history, even if they fail.
  Status encode(const Input& features, Interruption* interruption);
  Status encode(std::span<const Token> tokens, Interruption* interruption);

  // Adds tokens to the cache, and gives the last one's logits, which last until the next call. If `all_logits` is not
  // null, it gets every token's. A token may be negative only if there are `given` rows.
  Result<std::span<float>> feed(std::span<const Token> tokens, float* all_logits, Interruption* interruption,
                                GivenRows* given = nullptr);

  // How many guesses `step` takes. 0 if the head has only one row, or the state cannot take them back.
  int64_t most_guesses() const { return logits_.type.shape[0] - 1; }
  // About how many steps with no guesses take as long as guesses add to one.
  float cost_of_guesses() const;
  // As `feed` of the first token alone. The others are guesses at what follows it, which share its pass.
  Result<std::span<float>> step(std::span<const Token> tokens, Interruption* interruption);
  // As `feed` of `token`, with no pass, if it is the last step's next guess. Otherwise it is empty, and does nothing.
  std::span<float> accept(Token token);

 private:
  static constexpr int64_t kMostStepRows = 32;

  // Takes the lengths of the graphs from the variant that the session runs. Returns that of the head's longest.
  Result<int64_t> read_lengths();
  // Whether that variant has just given way. The next has other graphs, so a call that failed is worth making anew.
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
  const Program* running_ = nullptr;  // Whose lengths `chunking_` has.
  int embed_ = 0, layers_ = 0, head_ = 0;
  Chunking chunking_;  // Of `layers`.
  int64_t mutual_rows_ = 0;
  Tensor embeddings_, hidden_, logits_;
  History history_;
  std::optional<Encoder> encoder_;
  std::vector<std::string> adapters_;
  int64_t adapter_ = 0;  // As `layers` takes it.
  // The last step's tokens. Their rows are in the cache, but the history holds only those that have been accepted.
  std::array<Token, kMostStepRows> stepped_{};
  int64_t stepped_count_ = 0, accepted_ = 0;
};

}  // namespace dragonet::llm
