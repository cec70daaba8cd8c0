#include "generate/language_model.h"

#include <cmath>

#include "base/record.h"
#include "generate/state_file.h"

namespace dragonet::llm {

Summary summarize(const Program& program) {
  const Tree& data = program.file().program.language_model;
  const auto* context = data.find_as<int64_t>("context");
  const auto* chat = data.find_as<Tree::List>("chat");
  return {context != nullptr ? *context : 0, chat != nullptr && !chat->empty()};
}

Result<std::unique_ptr<LanguageModel>> LanguageModel::create(const std::shared_ptr<const Program>& program) {
  const Tree& description = program->file().program.language_model;
  DGN_REQUIRE(description.as<Tree::Map>() != nullptr,
              "it is not a language model; compile a checkpoint with dragonet.llm.compile");
  const Result<std::shared_ptr<const ModelText>> text = ModelText::create(description);
  if (!text.ok()) return bad_description(text.error());
  auto model = std::make_unique<LanguageModel>();
  if (const Status status = model->open(program, *text); !status.ok()) return bad_description(status.error());
  return model;
}

Status LanguageModel::open(const std::shared_ptr<const Program>& program, std::shared_ptr<const ModelText> text) {
  program_ = program;
  text_ = std::move(text);
  const PhotoData& tiles = text_->photos().data();
  DGN_TRY(decoder_.open(program, text_->data().rewinding, tiles.are_mutual ? tiles.tile_tokens : 0));
  DGN_TRY(ChatPhotos::expect_vision(text_->photos(), decoder_));
  const Tokens& start = text_->data().start_tokens;
  DGN_REQUIRE(decoder_.has_encoder() != start.empty(), "it must have both an encoder and start tokens, or neither");
  return decoder_.expect_known(start);
}

Result<std::unique_ptr<LanguageModel>> LanguageModel::conversation(const std::optional<std::string>& path) const {
  auto model = std::make_unique<LanguageModel>();
  DGN_TRY(model->open(program_, text_));
  if (!path) return model;
  Result<SavedChat> saved = load_state(*path, *text_, model->decoder_);
  if (!saved.ok()) return saved.error().within(cat("cannot restore ", *path));
  model->chat_.messages = std::move(saved->messages);
  model->photos_ = std::move(saved->photos);
  return model;
}

Status LanguageModel::save(const std::string& path) {
  const Status status = save_state(path, decoder_, messages(), photos_);
  return status.ok() ? status : status.error().within(cat("cannot save ", path));
}

Tree LanguageModel::messages() const {
  const auto* given = chat_.messages.as<Tree::List>();
  if (given == nullptr) return Tree::List();
  Tree::List all = *given;
  // A restored conversation has no reply yet. If the last message prefilled the reply, the full reply replaces it.
  if (report_.prompt_tokens == 0) return all;
  if (prefilled_reply(chat_)) all.pop_back();
  all.push_back(reader_.message());
  return all;
}

Tree LanguageModel::last_reply() const {
  Tree::Map facts = *to_tree(report_).as<Tree::Map>();
  reader_.describe(facts);
  return facts;
}

Status LanguageModel::logits(std::span<const Token> tokens, float* all_logits, Interruption* interruption,
                             std::string_view adapter, std::span<const Token> source) {
  DGN_TRY(expect_within_context(std::max(tokens.size(), source.size())));
  DGN_REQUIRE(source.empty() ? !decoder_.has_encoder() || tokens.empty() : decoder_.has_encoder(),
              source.empty() ? "this model has an encoder, so pass the encoder's tokens as source"
                             : "this model has no encoder, so leave out source");
  DGN_TRY(decoder_.expect_known(source));
  DGN_TRY(decoder_.choose_adapter(adapter));
  cancel();
  source_.assign(source.begin(), source.end());
  DGN_TRY(encode_source(interruption));
  decoder_.history().keep_up_to(0);
  DGN_TRY(decoder_.feed(tokens, all_logits, interruption));
  return {};
}

Result<Tokens> LanguageModel::chat_prompt(Chat chat, Frames frames) const {
  DGN_TRY(text_->photos().name_photos(chat, frames, program_->memory()));
  return text_->chat_prompt(chat);
}

Status LanguageModel::chat_logits(Chat chat, Frames frames, size_t count, float* all_logits, Interruption* interruption,
                                  std::string_view adapter) {
  DGN_REQUIRE(!decoder_.has_encoder(), "this model has an encoder, so pass the encoder's tokens as source");
  DGN_LET(const NamedFrames named, text_->photos().name_photos(chat, frames, program_->memory()));
  DGN_LET(Tokens prompt, text_->chat_prompt(chat));
  DGN_REQUIRE(prompt.size() == count, "the chat template gave a different prompt when it was rendered again");
  DGN_TRY(expect_within_context(count));
  DGN_LET(ChatPhotos photos, photos_.next(text_->photos(), decoder_, chat.messages, named, prompt));
  DGN_TRY(logits({}, all_logits, interruption, adapter));
  DGN_TRY(decoder_.feed(prompt, all_logits, interruption, &photos));
  return {};
}

Status LanguageModel::start(Tokens prompt, const Settings& settings) {
  DGN_REQUIRE(settings.when_full == WhenFull::kError,
              "when_full drops a chat's oldest messages, so the prompt must be a list of messages");
  return begin({.prompt = std::move(prompt)}, settings);
}

Status LanguageModel::start_chat(Chat chat, const Settings& settings, Frames frames) {
  DGN_LET(const NamedFrames named, text_->photos().name_photos(chat, frames, program_->memory()));
  if (settings.when_full == WhenFull::kError) {
    DGN_LET(Tokens prompt, text_->chat_prompt(chat));
    DGN_REQUIRE(std::ssize(prompt) <= context(), "the prompt has ", prompt.size(), " tokens, but the context holds ",
                context(), R"(; shorten it, or compile with a larger context, or set when_full to "drop_oldest")");
    return begin({std::move(chat), std::move(prompt)}, settings, named);
  }
  // More messages are dropped if a reply outgrows its room, so a reply with no max_new_tokens starts with little.
  const int64_t wanted = settings.max_new_tokens == INT64_MAX ? context() / 8 : settings.max_new_tokens;
  DGN_LET(FittedChat fitted, fit_chat(*text_, chat, std::max<int64_t>(std::min(wanted, context() / 4), 1)));
  return begin(std::move(fitted), settings, named);
}

Status LanguageModel::begin(FittedChat given, const Settings& settings, const NamedFrames& frames) {
  DGN_REQUIRE(settings.max_new_tokens >= 0, "max_new_tokens must be 0 or more, not ", settings.max_new_tokens);
  DGN_REQUIRE(settings.min_new_tokens >= 0, "min_new_tokens must be 0 or more, not ", settings.min_new_tokens);
  DGN_REQUIRE(!given.prompt.empty(), "the prompt is empty");
  DGN_TRY(expect_within_context(given.prompt.size()));
  Tokens source;
  if (decoder_.has_encoder()) {
    DGN_TRY(decoder_.expect_known(given.prompt));
    DGN_REQUIRE(!prefilled_reply(given.chat),
                "this model's encoder takes the whole chat, so its reply cannot be prefilled; end the chat with a user "
                "message");
    source = std::exchange(given.prompt, text_->data().start_tokens);
  }
  DGN_LET(StopStrings stops, StopStrings::create(settings.stop));
  DGN_LET(ReplyRules rules, rule_maker_.make(*text_, vocabulary(), given, settings));
  Sampling sampling = settings.sampling;
  if (rules.forbidden) sampling.suppress_tokens.push_back(*rules.forbidden);
  Sampler sampler;
  DGN_TRY(sampler.restart(sampling, vocabulary()));
  DGN_LET(ChatPhotos photos, photos_.next(text_->photos(), decoder_, given.chat.messages, frames, given.prompt));
  DGN_TRY(decoder_.choose_adapter(settings.adapter));
  sampler_ = std::move(sampler);
  stops_ = std::move(stops);
  space_cleaner_ = std::move(rules.space_cleaner);
  matcher_ = std::move(rules.matcher);
  reader_ = std::move(rules.reader);
  drops_space_ = rules.drops_space;
  finds_calls_ = rules.finds_calls;
  speculates_ = sampling.speculate == Speculation::kAuto ? decoder_.is_on_cpu() && text_->data().speculates_on_cpu
                                                         : sampling.speculate == Speculation::kOn;
  const int64_t forced = std::max<int64_t>(std::ssize(text_->data().start_tokens) - 1, 0);
  min_new_tokens_ = settings.min_new_tokens - forced;
  max_new_tokens_ = std::max<int64_t>(settings.max_new_tokens - forced - (text_->data().forces_stop_token ? 1 : 0), 0);
  // If the encoder takes the prompt, dropping messages would not give the decoder more room.
  when_full_ = decoder_.has_encoder() ? WhenFull::kError : settings.when_full;
  report_ = {};
  take_prompt(std::move(given), std::move(photos));
  source_ = std::move(source);
  if (decoder_.has_encoder()) {
    report_.prompt_tokens = std::ssize(source_);
    report_.reused_tokens = source_ == encoded_ ? report_.prompt_tokens : 0;
  }
  is_replying_ = true;
  pending_.clear();
  return {};
}

void LanguageModel::take_prompt(FittedChat given, ChatPhotos photos) {
  photos_ = std::move(photos);
  report_.prompt_tokens = std::ssize(given.prompt);
  report_.dropped_messages += given.dropped_messages;
  given.prompt.insert(given.prompt.end(), tokens_.end() - report_.new_tokens, tokens_.end());
  tokens_ = std::move(given.prompt);
  chat_ = std::move(given.chat);
  // The last token always runs, even if it is cached, because its logits are needed.
  History& history = decoder_.history();
  const int64_t common = std::ranges::mismatch(tokens_, history.tokens()).in1 - tokens_.begin();
  int64_t kept = std::min(common, std::ssize(tokens_) - 1);
  // A tile's rows may depend on each other, so they are kept together or not at all.
  while (kept > 0 && tokens_[kept] < 0 && tokens_[kept - 1] < 0) --kept;
  history.keep_up_to(kept);
  report_.reused_tokens = std::min(std::ssize(history.tokens()), report_.prompt_tokens);
  if (speculates_) drafter_.restart(tokens_);
  is_in_prompt_ = true;
}

bool LanguageModel::make_room() {
  if (when_full_ != WhenFull::kDropOldest) return false;
  Result<FittedChat> fitted = fit_chat(*text_, chat_, report_.new_tokens + context() / 4 + 1);
  if (!fitted.ok() || fitted->dropped_messages == 0 || std::ssize(fitted->prompt) >= report_.prompt_tokens)
    return false;
  Result<ChatPhotos> photos = photos_.next(text_->photos(), decoder_, fitted->chat.messages, {}, fitted->prompt);
  if (!photos.ok()) return false;
  take_prompt(std::move(*fitted), std::move(*photos));
  return true;
}

Status LanguageModel::encode_source(Interruption* interruption) {
  if (source_.empty() || source_ == encoded_) return {};
  encoded_.clear();
  DGN_TRY(decoder_.encode(source_, interruption));
  encoded_ = source_;
  return {};
}

Result<std::span<float>> LanguageModel::run_pass(Interruption* interruption) {
  if (std::exchange(is_in_prompt_, false)) {
    DGN_TRY(encode_source(interruption));
    const auto unread = std::span(tokens_).subspan(decoder_.history().tokens().size());
    Result<std::span<float>> logits =
        decoder_.feed(unread, nullptr, interruption, photos_.empty() ? nullptr : &photos_);
    report_.encoded_photos += photos_.encoded_photos();
    return logits;
  }
  const int64_t known = std::ssize(tokens_);
  const int64_t wanted = std::min(max_new_tokens_ - report_.new_tokens, context() - known);
  if (speculates_) drafter_.extend(tokens_, std::min(decoder_.max_draft_tokens(), wanted - 1), decoder_.draft_cost());
  Result<std::span<float>> logits = decoder_.step(std::span(tokens_).subspan(known - 1), interruption);
  tokens_.resize(known);
  return logits;
}

std::string LanguageModel::take_text(bool is_end) {
  std::string text = take_characters(pending_, is_end);
  if (space_cleaner_) text = space_cleaner_->pass(std::move(text), is_end);
  return stops_.pass(text, is_end);
}

std::optional<ReplyPieces> LanguageModel::finish(StopReason reason) {
  is_replying_ = false;
  ReplyPieces rest = reader_.read(take_text(true), true);
  report_.stop_reason = stops_.has_found() ? StopReason::kStopString : reason;
  return rest.empty() ? std::nullopt : std::optional(std::move(rest));
}

Result<std::optional<ReplyPieces>> LanguageModel::next(Interruption* interruption) {
  if (!is_replying_) return std::nullopt;
  // This check comes first, so that a complete reply is not reported as cut short.
  if (matcher_ && matcher_->must_end()) return finish(StopReason::kStopToken);
  if (report_.new_tokens == max_new_tokens_) return finish(StopReason::kMaxTokens);
  if (std::ssize(tokens_) >= context() && !make_room()) return finish(StopReason::kContextFull);
  // Drafting cannot change the reply: each token is sampled from its own logits, with the same random numbers.
  Result<std::span<float>> logits = is_in_prompt_ ? std::span<float>() : decoder_.accept(tokens_.back());
  const bool needs_pass = logits->empty();
  if (needs_pass) logits = run_pass(interruption);
  // A NaN in any layer reaches every logit, so checking the first is enough.
  if (logits.ok() && std::isnan(logits->front())) logits = invalid("the model's logits are NaN; check its weights");
  if (!logits.ok()) {
    cancel();
    return logits.error();
  }
  for (const Token stop : text_->data().stop_tokens) {
    if (report_.new_tokens < min_new_tokens_ && !matcher_ && stop >= 0 && stop < vocabulary())
      (*logits)[stop] = -INFINITY;
  }
  const Token token = sampler_.pick(*logits, tokens_, matcher_ ? &*matcher_ : nullptr);
  if (std::ranges::count(text_->data().stop_tokens, token) > 0) return finish(StopReason::kStopToken);
  if (const Status status = matcher_ ? matcher_->accept(token) : Status(); !status.ok()) {
    cancel();
    return status.error();
  }
  tokens_.push_back(token);
  ++report_.new_tokens;
  report_.passes += needs_pass ? 1 : 0;
  pending_ += tokenizer().reply_bytes(token, text_->markers(finds_calls_));
  // A special token produces no text, so the leading space to drop comes with a later token.
  if (!pending_.empty() && std::exchange(drops_space_, false) && pending_.starts_with(' ')) pending_.erase(0, 1);
  const std::string text = take_text(false);
  if (stops_.has_found()) {
    is_replying_ = false;
    report_.stop_reason = StopReason::kStopString;
  }
  return reader_.read(text, !is_replying_);
}

void LanguageModel::abandon_reply() {
  abandon(sampler_, drafter_, space_cleaner_, stops_, rule_maker_, matcher_, reader_, chat_, photos_, tokens_, source_,
          encoded_, pending_);
  decoder_.history().forget();
  cancel();
}

void LanguageModel::cancel() {
  if (std::exchange(is_replying_, false)) report_.stop_reason = StopReason::kCancelled;
}

}  // namespace dragonet::llm
