#include "speech/window_decoder.h"

#include <algorithm>
#include <cmath>

namespace dragonet::speech {
namespace {

// A window is in doubt if the no-speech token's probability exceeds the first constant. Its text is then kept only if
// its mean log probability reaches the second.
constexpr double kDoubtfulProbability = 0.6, kLeastLogProbability = -1;
// For a knock or a tune, the model tends to hallucinate a few words, such as "you". So for a text of up to kFewTokens,
// the threshold rises with the doubt, up to kSureLogProbability.
constexpr size_t kFewTokens = 8;
constexpr double kSureLogProbability = -0.1;
// A window whose text repeats in a loop is sampled again at each of these temperatures in turn.
constexpr double kTemperatures[] = {0, 0.2, 0.4, 0.6, 0.8};

// Returns whether the second half of `tokens` is one short sequence, repeated at least three times.
bool ends_in_loop(std::span<const Token> tokens) {
  const auto half = tokens.subspan(tokens.size() / 2);
  for (size_t period = 1; period <= half.size() / 3; ++period) {
    if (std::ranges::equal(half.subspan(period), half.first(half.size() - period))) return true;
  }
  return false;
}

Token likeliest(std::span<const float> logits) {
  return static_cast<Token>(std::ranges::max_element(logits) - logits.begin());
}

}  // namespace

Status WindowDecoder::open(const std::shared_ptr<const Program>& program) {
  const Tree& task = program->file().program.task;
  const auto* name = task.find_as<std::string>("name");
  DGN_REQUIRE(name != nullptr && *name == "speech",
              "it is not a speech model; make one with `dragonet compile openai/whisper-tiny`");
  DGN_TRY(decoder_.open(program, {}));
  const TensorType window = decoder_.source_type();
  DGN_LET(data_, read_speech_data(task, decoder_.vocabulary(), window));
  DGN_LET(const Buffer buffer, program->memory().allocate(window.bytes()));
  features_ = {window, buffer.bytes()};
  return {};
}

void WindowDecoder::abandon_window() {
  abandon(sampler_);
  decoder_.history().forget();
}

int64_t WindowDecoder::room() { return data_.context - std::ssize(decoder_.history().tokens()); }

Result<std::span<float>> WindowDecoder::prompt(const Request& request, Token last) {
  Tokens tokens = {data_.tokens.start, request.language->token, request.task, last};
  std::erase(tokens, kNoToken);
  decoder_.history().keep_up_to(tokens.size() > 1 ? 1 : 0);
  return decoder_.feed(std::span(tokens).subspan(decoder_.history().tokens().size()), nullptr, interruption_);
}

Result<WindowDecoder::Attempt> WindowDecoder::generate(const Request& request, bool with_timestamps,
                                                       double temperature) {
  DGN_TRY(sampler_.restart({.temperature = temperature}, decoder_.vocabulary()));
  DGN_LET(std::span<float> logits, prompt(request, with_timestamps ? kNoToken : data_.tokens.no_timestamps));
  Attempt attempt;
  while (true) {
    for (const Token token : data_.suppressed) logits[token] = -INFINITY;
    if (attempt.tokens.empty()) {
      for (const Token token : data_.suppressed_first) logits[token] = -INFINITY;
    }
    if (with_timestamps) {
      apply_timestamp_rules(data_, attempt.tokens, logits);
    } else {
      logits = logits.first(data_.tokens.first_timestamp());
    }
    // Sampling overwrites the logits, so only the greedy attempts are scored.
    const bool is_scored = temperature == 0 && no_speech_probability_ > kDoubtfulProbability;
    const Token token = sampler_.pick(logits, {}, nullptr);
    if (is_scored) attempt.log_probability += logits[token] - log_sum_exp(logits);
    attempt.has_ended = token == data_.tokens.end;
    if (attempt.has_ended) break;
    attempt.tokens.push_back(token);
    if (room() <= 1) break;
    DGN_LET(logits, decoder_.feed({&token, 1}, nullptr, interruption_));
  }
  attempt.log_probability /= static_cast<double>(attempt.tokens.size() + 1);
  return attempt;
}

bool WindowDecoder::is_hallucinated(const Attempt& attempt) const {
  const double doubt = (no_speech_probability_ - kDoubtfulProbability) / (1 - kDoubtfulProbability);
  if (doubt <= 0) return false;
  const double least =
      std::lerp(kLeastLogProbability, kSureLogProbability, attempt.tokens.size() <= kFewTokens ? doubt : 0);
  return attempt.log_probability < least || !attempt.has_ended;
}

// A passage starts with a space. In writing systems without spaces, it starts with a character of three or more bytes.
bool WindowDecoder::may_start_passage(Token token) const {
  const std::vector<std::string>& pieces = data_.tokenizer.pieces;
  if (token >= std::ssize(pieces) || pieces[token].empty()) return false;
  constexpr unsigned char kFirstOfThreeBytes = 0xE0;
  return pieces[token][0] == ' ' || static_cast<unsigned char>(pieces[token][0]) >= kFirstOfThreeBytes;
}

Result<Tokens> WindowDecoder::add_timestamps(const Request& request, const Tokens& text) {
  const Token first = data_.tokens.first_timestamp();
  Tokens written;
  std::span<float> logits;
  // The following text is already known, so it is passed as draft tokens, which share the token's pass.
  const auto write = [&](Token token, std::span<const Token> following) -> Status {
    written.push_back(token);
    logits = decoder_.accept(token);
    if (logits.empty()) {
      Tokens pass = {token};
      const int64_t drafts = std::min({std::ssize(following), decoder_.max_draft_tokens(), room() - 1});
      pass.insert(pass.end(), following.begin(), following.begin() + drafts);
      DGN_LET(logits, decoder_.step(pass, interruption_));
    }
    apply_timestamp_rules(data_, written, logits);
    return {};
  };
  // The rules leave no other token when a timestamp is due.
  const auto likeliest_timestamp = [&] { return first + likeliest(logits.subspan(first)); };
  const auto is_timestamp_due = [&] { return logits[data_.tokens.end] == -INFINITY; };

  DGN_TRY(prompt(request, kNoToken));
  DGN_TRY(write(first, text));
  for (std::span<const Token> left = text; !left.empty(); left = left.subspan(1)) {
    if (is_timestamp_due() && may_start_passage(left[0]) && room() >= std::ssize(left) + 2) {
      DGN_TRY(write(likeliest_timestamp(), {}));
      DGN_TRY(write(likeliest_timestamp(), left));
    }
    DGN_TRY(write(left[0], left.subspan(1)));
  }
  // A model that was fine-tuned without timestamps gives none, so its text lasts to the end of the window.
  written.push_back(is_timestamp_due() ? likeliest_timestamp() : static_cast<Token>(decoder_.vocabulary() - 1));
  return written;
}

Result<Reading> WindowDecoder::read_speech(const Window& window, const Request& request) {
  Reading nothing{{}, window.length};
  // Timestamps sometimes change the words, and `transformers` decodes without them if one window holds all the speech.
  if (window.is_whole()) {
    DGN_LET(const Attempt plain, generate(request, false, 0));
    if (is_hallucinated(plain) || plain.tokens.empty()) return nothing;
    if (plain.has_ended) {
      DGN_LET(const Tokens timed, add_timestamps(request, plain.tokens));
      return split_passages(data_, timed, window.length);
    }
  }
  for (const double temperature : kTemperatures) {
    DGN_LET(const Attempt attempt, generate(request, true, temperature));
    if (temperature == 0 && is_hallucinated(attempt)) return nothing;
    Reading reading = split_passages(data_, attempt.tokens, window.length);
    if (!attempt.has_ended && ends_in_loop(reading.passages.back().tokens)) continue;
    if (!attempt.has_ended) reading.frames = reading.passages.back().frames.end;
    // The model tends to keep writing after the speech has ended.
    const auto is_unspoken = [&](const Passage& passage) {
      return !window.spoken_part(passage.frames, data_.mel.frames_per_second());
    };
    std::vector<Passage>& passages = reading.passages;
    passages.erase(std::remove_if(passages.begin() + 1, passages.end(), is_unspoken), passages.end());
    return reading;
  }
  return nothing;
}

Result<Reading> WindowDecoder::read(const Window& window, Request& request, Interruption* interruption) {
  interruption_ = interruption;
  DGN_TRY(decoder_.encode(Input{features_.view()}, interruption));
  DGN_LET(const std::span<float> logits, decoder_.feed({&data_.tokens.start, 1}, nullptr, interruption));
  no_speech_probability_ = std::exp(logits[data_.tokens.no_speech] - log_sum_exp(logits));
  DGN_REQUIRE(std::isfinite(no_speech_probability_),
              "the model's results overflowed; compile it in a higher precision");
  Request own = request;
  if (own.language == nullptr) {
    own.language =
        &*std::ranges::max_element(data_.languages, {}, [&](const Language& known) { return logits[known.token]; });
  }
  DGN_LET(Reading reading, read_speech(window, own));
  if (!reading.passages.empty() && !reading.passages.front().tokens.empty()) request = own;
  return reading;
}

}  // namespace dragonet::speech
