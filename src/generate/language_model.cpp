#include "generate/language_model.h"

#include <cmath>

#include "base/json.h"
#include "base/record.h"

namespace dragonet::llm {
namespace {

// The bytes of its texts, where any other value counts as one.
size_t text_bytes(const Tree& tree) {
  if (const auto* text = tree.as<std::string>()) return text->size();
  size_t bytes = 1;
  if (const auto* list = tree.as<Tree::List>()) {
    for (const Tree& item : *list) bytes += text_bytes(item);
  }
  if (const auto* map = tree.as<Tree::Map>()) {
    for (const auto& [key, value] : *map) bytes += key.size() + text_bytes(value);
  }
  return bytes;
}

}  // namespace

Summary summarize(const Program& program) {
  const Tree& data = program.file().program.language_model;
  const auto* context = data.find("context") != nullptr ? data.find("context")->as<int64_t>() : nullptr;
  const auto* chat = data.find("chat") != nullptr ? data.find("chat")->as<Tree::List>() : nullptr;
  return {context != nullptr ? *context : 0, chat != nullptr && !chat->empty()};
}

Result<std::unique_ptr<LanguageModel>> LanguageModel::create(const std::shared_ptr<const Program>& program) {
  DGN_REQUIRE(program->file().program.language_model.as<Tree::Map>() != nullptr,
              "it is not a language model; compile a checkpoint with dragonet.llm.compile");
  auto model = std::make_unique<LanguageModel>();
  if (const Status status = model->open(program); !status.ok()) return bad_description(status.error());
  return model;
}

Status LanguageModel::open(const std::shared_ptr<const Program>& program) {
  DGN_TRY(from_tree(program->file().program.language_model, data_));
  DGN_REQUIRE(data_.context > 0, "it has no context");
  DGN_TRY(expect_at_most(kMaxContext, data_.context, "tokens of context"));
  DGN_LET(tokenizer_, Tokenizer::create(std::move(data_.tokenizer)));
  DGN_TRY(expect_at_most(2, std::ssize(data_.chat), "chat templates"));
  for (TemplateData& own : data_.chat) {
    DGN_LET(templates_.emplace_back(), ChatTemplate::create(std::move(own)));
  }
  DGN_TRY(parse<Settings>(data_.defaults.settings));
  return decoder_.open(program, std::move(data_.rewinding));
}

Status LanguageModel::expect_short(size_t bytes) const {
  DGN_REQUIRE(std::cmp_less_equal(bytes, context() * kMaxBytesPerToken), "the prompt has ", bytes,
              " bytes, but the context holds ", context(), " tokens; shorten it, or compile with a larger context");
  return {};
}

Result<Tokens> LanguageModel::text_prompt(std::string_view text) const {
  DGN_TRY(expect_short(text.size()));
  return tokenizer_->encode(text);
}

Result<Tokens> LanguageModel::chat_prompt(const Chat& chat) const {
  DGN_REQUIRE(!templates_.empty(), "this model has no chat template; give it a plain text");
  DGN_TRY(expect_short(text_bytes(chat.messages) + text_bytes(chat.tools) + text_bytes(chat.variables)));
  const ChatTemplate& chosen = chat.tools.as<Tree::List>() != nullptr ? templates_.back() : templates_.front();
  DGN_LET(const Prompt prompt, chosen.render(chat));
  return tokenizer_->encode(prompt);
}

Status LanguageModel::expect_within_context(size_t tokens) const {
  DGN_REQUIRE(std::cmp_less_equal(tokens, context()), "the prompt has ", tokens, " tokens, but the context holds ",
              context(), "; shorten it, or compile with a larger context");
  return {};
}

Status LanguageModel::logits(std::span<const Token> tokens, float* all_logits, Interruption* interruption) {
  DGN_TRY(expect_within_context(tokens.size()));
  cancel();
  decoder_.history().keep_up_to(0);
  DGN_TRY(decoder_.feed(tokens, all_logits, interruption));
  return {};
}

Result<std::optional<constraint::Matcher>> LanguageModel::matcher_for(const Settings& settings, bool drops_space) {
  if (!settings.is_constrained()) return std::nullopt;
  const bool has_schema = settings.json_schema.as<std::monostate>() == nullptr;
  DGN_REQUIRE(!has_schema || settings.regex.as<std::monostate>() != nullptr, "give json_schema or regex, not both");
  DGN_REQUIRE(settings.stop.empty(), "a stop string could cut a constrained reply short; leave out stop");
  const auto* text = (has_schema ? settings.json_schema : settings.regex).as<std::string>();
  DGN_REQUIRE(has_schema || text != nullptr, "regex must be a text");
  if (!constraints_) constraints_.emplace(*tokenizer_, vocabulary(), data_.stop_tokens);
  DGN_LET(auto made, has_schema ? constraints_->json_schema(text != nullptr ? *text : to_json(settings.json_schema))
                                : constraints_->regex(*text));
  return constraint::Matcher(std::move(made), drops_space);
}

Status LanguageModel::start(Tokens prompt, const Settings& settings) {
  const Sampling& sampling = settings.sampling;
  DGN_REQUIRE(settings.max_new_tokens >= 0, "max_new_tokens must be 0 or more");
  DGN_REQUIRE(!prompt.empty(), "the prompt is empty");
  DGN_TRY(expect_within_context(prompt.size()));
  DGN_LET(StopStrings stops, StopStrings::create(settings.stop));
  // After a special token a new text begins, to which the tokenizer would have added a space.
  const bool drops_space =
      tokenizer_->adds_space() && prompt.back() >= 0 && tokenizer_->reply_bytes(prompt.back()).empty();
  DGN_LET(auto matcher, matcher_for(settings, drops_space));
  DGN_TRY(sampler_.restart(sampling, vocabulary()));
  stops_ = std::move(stops);
  matcher_ = std::move(matcher);
  tokens_ = std::move(prompt);
  // The last token runs in any case, for its logits.
  History& history = decoder_.history();
  const int64_t common = std::ranges::mismatch(tokens_, history.tokens()).in1 - tokens_.begin();
  history.keep_up_to(std::min(common, std::ssize(tokens_) - 1));
  report_ = {.prompt_tokens = std::ssize(tokens_), .reused_tokens = std::ssize(history.tokens())};
  speculates_ = sampling.speculate == Speculation::kAuto ? decoder_.is_on_cpu() && data_.speculates_on_cpu
                                                         : sampling.speculate == Speculation::kOn;
  if (speculates_) drafter_.restart(tokens_);
  max_new_tokens_ = settings.max_new_tokens;
  is_replying_ = true;
  drops_space_ = drops_space;
  pending_.clear();
  return {};
}

Result<std::span<float>> LanguageModel::run_pass(Interruption* interruption) {
  if (report_.new_tokens == 0)
    return decoder_.feed(std::span(tokens_).subspan(decoder_.history().tokens().size()), nullptr, interruption);
  const int64_t known = std::ssize(tokens_);
  const int64_t wanted = std::min(max_new_tokens_ - report_.new_tokens, context() - known);
  if (speculates_) drafter_.extend(tokens_, std::min(decoder_.most_guesses(), wanted - 1), decoder_.cost_of_guesses());
  Result<std::span<float>> logits = decoder_.step(std::span(tokens_).subspan(known - 1), interruption);
  tokens_.resize(known);
  return logits;
}

Result<std::optional<std::string>> LanguageModel::next(Interruption* interruption) {
  if (!is_replying_) return std::nullopt;
  const auto finish = [&](StopReason reason) {
    is_replying_ = false;
    std::string rest = stops_.pass(take_characters(pending_, true), true);
    report_.stop_reason = stops_.has_found() ? StopReason::kStopString : reason;
    return rest.empty() ? std::nullopt : std::optional(std::move(rest));
  };
  // This comes first, so that a reply which is whole is not reported as cut short.
  if (matcher_ && matcher_->must_end()) return finish(StopReason::kStopToken);
  if (report_.new_tokens == max_new_tokens_) return finish(StopReason::kMaxTokens);
  if (std::ssize(tokens_) >= context()) return finish(StopReason::kContextFull);
  // The sampler never sees a guess: it picks each token from that token's own logits, with the same draws.
  Result<std::span<float>> logits = report_.new_tokens > 0 ? decoder_.accept(tokens_.back()) : std::span<float>();
  const bool needs_pass = logits->empty();
  if (needs_pass) logits = run_pass(interruption);
  // A NaN in any layer reaches every logit, so one shows it.
  if (logits.ok() && std::isnan(logits->front())) logits = invalid("the model's logits are NaN; check its weights");
  if (!logits.ok()) {
    cancel();
    return logits.error();
  }
  const Token token = sampler_.pick(*logits, tokens_, matcher_ ? &*matcher_ : nullptr);
  if (std::ranges::count(data_.stop_tokens, token) > 0) return finish(StopReason::kStopToken);
  if (const Status status = matcher_ ? matcher_->accept(token) : Status(); !status.ok()) {
    cancel();
    return status.error();
  }
  tokens_.push_back(token);
  ++report_.new_tokens;
  report_.passes += needs_pass ? 1 : 0;
  pending_ += tokenizer_->reply_bytes(token);
  if (std::exchange(drops_space_, false) && pending_.starts_with(' ')) pending_.erase(0, 1);
  std::string text = stops_.pass(take_characters(pending_, false), false);
  if (stops_.has_found()) {
    is_replying_ = false;
    report_.stop_reason = StopReason::kStopString;
  }
  return text;
}

void LanguageModel::abandon_reply() {
  abandon(sampler_, drafter_, stops_, constraints_, matcher_, tokens_, pending_);
  decoder_.history().forget();
  cancel();
}

void LanguageModel::cancel() {
  if (std::exchange(is_replying_, false)) report_.stop_reason = StopReason::kCancelled;
}

}  // namespace dragonet::llm
