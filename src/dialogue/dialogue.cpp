#include "dialogue/dialogue.h"

#include <unistd.h>

#include "dialogue/messages.h"
#include "measure/timing.h"
#include "text/printable.h"
#include "text/unicode.h"

namespace dragonet::dialogue {
namespace {

Result<std::u32string> characters_of_input(std::string_view text) {
  Result<std::u32string> characters = llm::from_utf8(text);
  // A null character shows UTF-16 or UTF-32, whose ASCII would otherwise pass as valid.
  DGN_REQUIRE(characters.ok() && text.find('\0') == std::string_view::npos,
              "the input is not UTF-8 text; convert it to UTF-8");
  return characters;
}

bool is_null(const Tree& tree) { return tree.as<std::monostate>() != nullptr; }

}  // namespace

Result<std::unique_ptr<llm::LanguageModel>> resume_or_create(const std::shared_ptr<const Program>& program,
                                                             const std::string& path) {
  DGN_LET(auto model, llm::LanguageModel::create(program));
  if (path.empty() || access(path.c_str(), F_OK) != 0) return model;
  return model->conversation(path);
}

Result<std::optional<std::string>> message_in_line(std::string_view line) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  DGN_LET(const std::u32string characters, characters_of_input(line));
  return std::ranges::all_of(characters, llm::is_white_space) ? std::nullopt : std::optional<std::string>(line);
}

Result<Dialogue> Dialogue::create(const Opening& opening, llm::Frames photos, const Tree& saved) {
  Dialogue dialogue;
  dialogue.has_system_ = !opening.system.empty();
  dialogue.has_history_ = !is_null(opening.history);
  DGN_LET(dialogue.messages_, first_messages(opening, *saved.as<Tree::List>()));
  for (const image::Frame& photo : photos) DGN_TRY(dialogue.keep_photo(photo));
  dialogue.before_question_ = dialogue.messages_;
  return dialogue;
}

Result<int64_t> Dialogue::keep_photo([[maybe_unused]] const image::Frame& frame) {
#if defined(DRAGONET_IMAGE)
  DGN_LET(image::Image copy, image::upright_copy(frame, MemoryBudget()));
  photos_.emplace(next_photo_key_, std::move(copy));
  return next_photo_key_++;
#else
  return invalid("this build of Dragonet has no code for photos; turn on DRAGONET_IMAGE");
#endif
}

Result<Tree::List> Dialogue::number_photos(Tree::List messages, std::vector<image::Frame>& frames) const {
  DGN_TRY(replace_images(messages, [&](const Tree& key) -> Result<Tree> {
    const auto photo = key.as<int64_t>() != nullptr ? photos_.find(*key.as<int64_t>()) : photos_.end();
    DGN_REQUIRE(photo != photos_.end(), R"(a part's "image" refers to no photo that was given)");
#if defined(DRAGONET_IMAGE)
    frames.push_back(photo->second.frame());
#endif
    return std::ssize(frames) - 1;
  }));
  return messages;
}

void Dialogue::forget_unused_photos() {
  std::map<int64_t, image::Image> used;
  const Status status = replace_images(messages_, [&](const Tree& key) -> Result<Tree> {
    if (key.as<int64_t>() != nullptr) used.insert(photos_.extract(*key.as<int64_t>()));
    return key;
  });
  if (status.ok()) photos_ = std::move(used);
}

Status Dialogue::attach(llm::Frames photos) {
  std::vector<int64_t> keys;
  for (const image::Frame& photo : photos) {
    DGN_LET(keys.emplace_back(), keep_photo(photo));
  }
  attached_ = std::move(keys);
  return {};
}

Status Dialogue::expect_no_chat_features(const ReplyOptions& options, bool has_photos) const {
  const std::pair<bool, const char*> features[] = {{has_system_, "the system message"},
                                                   {has_history_, "the history"},
                                                   {!is_null(options.tools), "the tools"},
                                                   {!is_null(options.variables), "the template's variables"},
                                                   {!options.begin.empty(), "the reply's beginning"},
                                                   {options.settings.find("tool_choice") != nullptr, "tool_choice"},
                                                   {options.settings.find("when_full") != nullptr, "when_full"},
                                                   {has_photos, "the photos"}};
  for (const auto& [is_given, name] : features)
    DGN_REQUIRE(!is_given, "this model has no chat template, and only continues each line; leave out ", name);
  return {};
}

Status Dialogue::check(const Speaker& speaker, const ReplyOptions& options) const {
  DGN_TRY(speaker.model.settings(options.settings));
  const std::string folder = options.save_to.substr(0, options.save_to.rfind('/') + 1);
  DGN_REQUIRE(folder.empty() || access(folder.c_str(), W_OK) == 0, "cannot save the conversation in ", folder,
              ", which is missing or read-only; name a file in another folder");
  if (!llm::summarize(speaker.program).has_chat_template) return expect_no_chat_features(options, !attached_.empty());
  if (attached_.empty()) return {};
  std::vector<image::Frame> frames;
  DGN_LET(Tree::List question, number_photos({user_message("?", attached_)}, frames));
  DGN_TRY(speaker.model.chat_prompt({std::move(question), options.tools, options.variables}, frames));
  return {};
}

Status Dialogue::ask(const std::string& text) {
  DGN_TRY(characters_of_input(text));
  before_question_ = messages_;
  messages_.push_back(user_message(text, std::exchange(attached_, {})));
  forget_unused_photos();
  return {};
}

void Dialogue::add_tool_result(const std::string& name, const std::string& content) {
  messages_.emplace_back(Tree::Map{{"role", "tool"}, {"content", content}, {"name", name}});
}

bool Dialogue::awaits_reply() const {
  return !messages_.empty() && llm::text_field(messages_.back(), "role") != "assistant" &&
         !is_instruction(messages_.back());
}

Status Dialogue::start_reply(const Speaker& speaker, const ReplyOptions& options, const llm::Settings& settings) const {
  DGN_REQUIRE(awaits_reply(), "there is nothing to reply to; ask a question first");
  if (!llm::summarize(speaker.program).has_chat_template) {
    DGN_TRY(expect_no_chat_features(options, messages_.back().find_as<Tree::List>("content") != nullptr));
    DGN_LET(llm::Tokens prompt, speaker.model.text_prompt(llm::text_field(messages_.back(), "content")));
    return speaker.model.start(std::move(prompt), settings);
  }
  std::vector<image::Frame> frames;
  DGN_LET(Tree::List messages, number_photos(messages_, frames));
  if (!options.begin.empty()) messages.push_back(text_message("assistant", options.begin));
  return speaker.model.start_chat({std::move(messages), options.tools, options.variables}, settings, frames);
}

Result<std::string> Dialogue::stream_reply(llm::LanguageModel& model, const ReplyOptions& options, Display& display) {
  const measure::Stopwatch watch;
  std::string text;
  bool is_wanted = true;
  const auto show = [&](const llm::ReplyPiece& piece) {
    text += piece.text;
    const bool is_shown = options.show == Show::kAll || piece.kind == llm::PieceKind::kAnswer;
    is_wanted = is_wanted && display.show(piece.kind, is_shown ? printable(piece.text) : "");
    if (!is_wanted) model.cancel();
  };
  if (!options.begin.empty()) show({llm::PieceKind::kAnswer, options.begin});
  for (int64_t timed_tokens = 0;;) {
    auto pieces = model.next(model.may_read_prompt() ? &display : nullptr);
    if (pieces.ok() ? !*pieces : pieces.error().code() == ErrorCode::kCancelled) return text;
    DGN_TRY(pieces);
    if (const int64_t tokens = model.report().new_tokens; std::exchange(timed_tokens, tokens) != tokens) {
      if (tokens == 1) first_token_seconds_ = watch.seconds();
      if (tokens > 1) tokens_per_second_ = static_cast<double>(tokens - 1) / (watch.seconds() - first_token_seconds_);
    }
    if ((*pieces)->empty()) show({});
    std::ranges::for_each(**pieces, show);
  }
}

void Dialogue::record_reply(const llm::LanguageModel& model, const std::string& text) {
  Tree::List kept = *model.messages().as<Tree::List>();
  if (kept.empty()) {
    messages_.push_back(text_message("assistant", text));
    return;
  }
  // The model keeps a subsequence of the messages, since it may drop old ones. Its copies name each photo by a hash,
  // which no other model would know, so the originals take their place.
  auto unmatched = messages_.rbegin();
  for (auto copy = kept.rbegin() + 1; copy != kept.rend(); ++copy) {
    const std::string wanted = json_without_photos(*copy);
    const auto original = std::find_if(unmatched, messages_.rend(),
                                       [&](const Tree& message) { return json_without_photos(message) == wanted; });
    if (original == messages_.rend()) continue;
    *copy = *original;
    unmatched = original + 1;
  }
  messages_ = std::move(kept);
}

Result<Tree> Dialogue::take_turn(const Speaker& speaker, const ReplyOptions& options, Display& display) {
  llm::LanguageModel& model = speaker.model;
  first_token_seconds_ = tokens_per_second_ = 0;
  DGN_LET(const llm::Settings settings, model.settings(options.settings));
  DGN_TRY(start_reply(speaker, options, settings));
  DGN_LET(const std::string text, stream_reply(model, options, display));
  // An empty turn in the history would teach the model to give empty replies.
  if (model.report().stop_reason == llm::StopReason::kCancelled && model.report().new_tokens == 0) {
    messages_ = before_question_;
  } else {
    record_reply(model, text);
    if (!options.save_to.empty()) DGN_TRY(model.save(options.save_to));
  }
  const bool has_ended =
      model.report().stop_reason == llm::StopReason::kContextFull && settings.when_full == llm::WhenFull::kError;
  Tree::Map reply = *model.last_reply().as<Tree::Map>();
  reply.insert(reply.begin(), {"text", text});
  reply.push_back({"first_token_seconds", first_token_seconds_});
  reply.push_back({"tokens_per_second", tokens_per_second_});
  reply.push_back(
      {"notice", has_ended ? cat("The context of ", model.context(), " tokens is full, which ends the chat.") : ""});
  return Tree(std::move(reply));
}

Result<Tree> Dialogue::reply(const Speaker& speaker, const ReplyOptions& options, Display& display) {
  const bool has_question = awaits_reply();
  Result<Tree> result = take_turn(speaker, options, display);
  if (!result.ok() && has_question) messages_ = before_question_;
  return result;
}

}  // namespace dragonet::dialogue
