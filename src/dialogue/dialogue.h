// The chat loop behind `dragonet chat`, `dragonet-run chat` and the app's chat screen, which only read and print.
#pragma once

#include <map>

#include "dialogue/opening.h"
#include "generate/language_model.h"
#include "media/image/image.h"

namespace dragonet::dialogue {

// Which parts of a reply are shown. kAnswer hides thoughts, tool calls and their markup.
enum class Show { kAll, kAnswer };

inline std::span<const std::string_view> names_of(Show /*tag*/) {
  static constexpr std::array<std::string_view, 2> kNames = {"all", "answer"};
  return kNames;
}

struct ReplyOptions {
  Tree tools, variables;        // These go to the chat template, as in llm::Chat.
  Tree settings = Tree::Map();  // Some of the fields of llm::Settings. The checkpoint supplies the rest.
  std::string begin;            // The text that the reply starts with.
  Show show = Show::kAll;
  std::string save_to;  // The file to which the conversation is saved after the reply, unless it is empty.

  void fields(auto& field) {
    field("tools", tools);
    field("template", variables);
    field("settings", settings);
    field("begin", begin);
    field("show", show);
    field("save_to", save_to);
  }
};

// Receives a reply as it is written. `is_requested` is polled while a prompt is computed, and can end the reply too.
class Display : public Interruption {
 public:
  // Is called at least once for each token. `text` has its control characters escaped, and is empty for a hidden
  // piece. Returning false ends the reply.
  virtual bool show(llm::PieceKind kind, const std::string& text) = 0;
};

// A language model, and the program that it was created from.
struct Speaker {
  const Program& program;
  llm::LanguageModel& model;
};

// Creates a language model, which continues the conversation saved at `path` if that file exists.
Result<std::unique_ptr<llm::LanguageModel>> resume_or_create(const std::shared_ptr<const Program>& program,
                                                             const std::string& path);

// Returns the message in a line of input, without a byte-order mark. A blank line has none.
Result<std::optional<std::string>> message_in_line(std::string_view line);

// A chat's history and its turns. It holds no model and keeps the pixels of its photos, so an app can unload the
// model, or choose another, between two turns. Only one thread may use it at a time.
class Dialogue {
 public:
  // `photos` are those that the history's parts refer to by number. `saved` is the list of a resumed conversation's
  // messages.
  static Result<Dialogue> create(const Opening& opening, llm::Frames photos = {}, const Tree& saved = Tree::List());

  // Copies photos for the next question.
  Status attach(llm::Frames photos);
  // Checks that the model accepts the opening, the attached photos and the options, before the user types anything.
  Status check(const Speaker& speaker, const ReplyOptions& options) const;
  // Adds a user's message, with the attached photos before its text.
  Status ask(const std::string& text);
  void add_tool_result(const std::string& name, const std::string& content);
  // Returns whether the last message is a user's or a tool's.
  bool awaits_reply() const;

  // Writes a reply and adds it to the history. A model without a chat template continues the last question instead.
  // On failure, or if the reply is cancelled before its first token, the history is rolled back to before the last
  // question. The result is `LanguageModel::last_reply` with:
  //   "text", the whole reply without escapes;
  //   "first_token_seconds" and "tokens_per_second";
  //   "notice", which is empty unless the context is full, and then tells the user that the chat has ended.
  Result<Tree> reply(const Speaker& speaker, const ReplyOptions& options, Display& display);
  // Returns the speed of the current or last reply. The first token is left out, since its time is the prompt's.
  double tokens_per_second() const { return tokens_per_second_; }

 private:
  Result<int64_t> keep_photo(const image::Frame& frame);
  // Returns `messages` with their photos numbered from 0 in order, and appends those photos to `frames`.
  Result<Tree::List> number_photos(Tree::List messages, std::vector<image::Frame>& frames) const;
  void forget_unused_photos();
  Status expect_no_chat_features(const ReplyOptions& options, bool has_photos) const;
  Status start_reply(const Speaker& speaker, const ReplyOptions& options, const llm::Settings& settings) const;
  Result<std::string> stream_reply(llm::LanguageModel& model, const ReplyOptions& options, Display& display);
  void record_reply(const llm::LanguageModel& model, const std::string& text);
  Result<Tree> take_turn(const Speaker& speaker, const ReplyOptions& options, Display& display);

  Tree::List messages_;  // A part's "image" is a key of `photos_`.
  Tree::List before_question_;
  std::map<int64_t, image::Image> photos_;
  std::vector<int64_t> attached_;
  int64_t next_photo_key_ = 0;
  bool has_system_ = false, has_history_ = false;
  double first_token_seconds_ = 0, tokens_per_second_ = 0;
};

}  // namespace dragonet::dialogue
