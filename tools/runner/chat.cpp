#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <iostream>

#include "base/file.h"
#include "base/json.h"
#include "base/record.h"
#include "commands.h"
#include "frame_files.h"
#include "generate/language_model.h"

namespace dragonet::runner {
namespace {

volatile std::sig_atomic_t is_interrupted = 0;

struct CtrlC final : Interruption {
  bool is_requested(bool /*is_last*/) override { return is_interrupted != 0; }
};

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// The option's value is JSON, or the path of a file of it. It is null if the option is not given.
Result<Tree> json_option(const Arguments& arguments, const std::string& name) {
  if (!arguments.has(name)) return Tree();
  std::string text = arguments.text(name);
  if (!text.starts_with('{') && !text.starts_with('[')) {
    const Result<Bytes> file = read_file(text);
    if (!file.ok()) return file.error().within(cat(name, " ", text));
    DGN_REQUIRE(file->size() <= kMaxJsonBytes, text, " has over ", kMaxJsonBytes, " bytes, which is the limit");
    text.assign(reinterpret_cast<const char*>(file->data()), file->size());
    if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  }
  Result<Tree> tree = parse_json(text);
  return tree.ok() ? std::move(tree) : tree.error().within(name);
}

// Only those that are given, since the rest are the checkpoint's.
Result<Tree> given_settings(const Arguments& arguments) {
  Tree::Map settings;
  const auto add = [&](std::string name, const auto& value) -> Status {
    if (!arguments.has(name)) return {};
    DGN_TRY(value);
    std::ranges::replace(name, '-', '_');
    settings.push_back({name.substr(2), *value});
    return {};
  };
  for (const char* name : {"--temperature", "--top-p", "--min-p", "--repetition-penalty"})
    DGN_TRY(add(name, arguments.real(name, 0)));
  for (const char* name : {"--top-k", "--max-new-tokens"}) DGN_TRY(add(name, arguments.integer(name, 0, 0)));
  DGN_TRY(add("--seed", arguments.integer("--seed", 0, INT64_MIN)));
  for (const char* name : {"--logit-bias", "--json-schema"}) DGN_TRY(add(name, json_option(arguments, name)));
  DGN_REQUIRE(!arguments.has("--speculate") || parse<llm::Speculation>(arguments.text("--speculate")).ok(),
              "--speculate must be auto, on or off");
  DGN_REQUIRE(!arguments.has("--when-full") || parse<llm::WhenFull>(arguments.text("--when-full")).ok(),
              "--when-full must be error or drop_oldest");
  for (const char* name : {"--speculate", "--regex", "--tool-choice", "--when-full", "--adapter"})
    DGN_TRY(add(name, Result<Tree>(arguments.text(name))));
  DGN_TRY(add("--stop", Result<Tree>(Tree::List(arguments.all("--stop").begin(), arguments.all("--stop").end()))));
  return settings;
}

Tree message_of(const char* role, const std::string& content) {
  return Tree::Map{{"role", role}, {"content", content}};
}

// Returns the user's message, with the photos at `paths` before its text.
Tree question_of(const std::string& text, std::span<const std::string> paths) {
  if (paths.empty()) return message_of("user", text);
  Tree::List parts;
  for (const std::string& path : paths) parts.emplace_back(Tree::Map{{"type", "image"}, {"image", path}});
  parts.emplace_back(Tree::Map{{"type", "text"}, {"text", text}});
  return Tree::Map{{"role", "user"}, {"content", std::move(parts)}};
}

// Reads each file that an "image" names, and puts its place among `photos` there.
Result<Tree> with_photos_read(const Tree& message, std::vector<image::Image>& photos) {
  const Tree* content = message.find("content");
  if (content == nullptr || content->as<Tree::List>() == nullptr) return message;
  Tree::List parts = *content->as<Tree::List>();
  for (Tree& part : parts) {
    const Tree* path = part.find("image");
    if (path == nullptr || path->as<std::string>() == nullptr) continue;
    DGN_LET(photos.emplace_back(), read_photo(*path->as<std::string>()));
    part = Tree::Map{{"type", "image"}, {"image", std::ssize(photos) - 1}};
  }
  Tree::Map fields = *message.as<Tree::Map>();
  std::ranges::find(fields, "content", &Tree::Entry::key)->value = std::move(parts);
  return Tree(std::move(fields));
}

Status start_chat(llm::LanguageModel& model, llm::Chat chat, Tree::List messages, const llm::Settings& settings) {
  std::vector<image::Image> photos;
  for (Tree& message : messages) {
    DGN_LET(message, with_photos_read(message, photos));
  }
  std::vector<image::Frame> frames;
  std::ranges::transform(photos, std::back_inserter(frames), &image::Image::frame);
  chat.messages = std::move(messages);
  return model.start_chat(std::move(chat), settings, frames);
}

// `messages` are those of a saved conversation, which keeps its own system message.
Result<Tree::List> opening_messages(const Arguments& arguments, Tree::List messages) {
  if (arguments.has("--system") && messages.empty())
    messages.push_back(message_of("system", arguments.text("--system")));
  DGN_LET(const Tree history, json_option(arguments, "--history"));
  if (!arguments.has("--history")) return messages;
  DGN_REQUIRE(history.as<Tree::List>() != nullptr, "--history must be a list of messages");
  std::ranges::copy(*history.as<Tree::List>(), std::back_inserter(messages));
  return messages;
}

// Opens the conversation that --conversation names, if that file exists.
Result<std::unique_ptr<llm::LanguageModel>> open_conversation(const std::shared_ptr<const Program>& program,
                                                              const Arguments& arguments) {
  DGN_LET(auto model, llm::LanguageModel::create(program));
  const std::string path = arguments.text("--conversation");
  if (path.empty() || access(path.c_str(), F_OK) != 0) return model;
  return model->conversation(path);
}

bool awaits_reply(const Tree::List& messages) {
  const Tree* role = messages.empty() ? nullptr : messages.back().find("role");
  const std::string* name = role != nullptr ? role->as<std::string>() : nullptr;
  return name != nullptr && *name != "assistant" && *name != "system";
}

std::optional<std::string> typed_line() {
  for (std::string line;;) {
    if (isatty(STDIN_FILENO) != 0 && isatty(STDOUT_FILENO) != 0) std::cout << "> " << std::flush;
    if (!std::getline(std::cin, line)) return std::nullopt;
    if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
    if (line.ends_with('\r')) line.pop_back();
    if (line.find_first_not_of(" \t") != std::string::npos) return line;
  }
}

// `reply` is how it has begun. Ctrl-C ends the reply, and not the chat.
Result<std::string> read_reply(llm::LanguageModel& model, std::string reply, const Arguments& arguments) {
  const bool is_shown = !arguments.has("--json");
  const bool shows_all = arguments.text("--show") != "answer";
  is_interrupted = 0;
  const auto before = std::signal(SIGINT, [](int /*signal*/) { is_interrupted = 1; });
  if (is_shown) std::cout << printable(reply) << std::flush;
  CtrlC ctrl_c;
  Result<std::optional<llm::ReplyPieces>> pieces = model.next(&ctrl_c);
  for (; pieces.ok() && *pieces; pieces = model.next(&ctrl_c)) {
    for (const llm::ReplyPiece& piece : **pieces) {
      reply += piece.text;
      if (is_shown && (shows_all || piece.kind == llm::PieceKind::kAnswer))
        std::cout << printable(piece.text) << std::flush;
    }
    if (is_interrupted != 0 || !std::cout) model.cancel();
  }
  std::signal(SIGINT, before);
  if (is_shown) std::cout << '\n' << std::flush;
  if (!pieces.ok() && pieces.error().code() != ErrorCode::kCancelled) return pieces.error();
  return reply;
}

}  // namespace

Result<Report> chat(const Arguments& arguments) {
  DGN_LET(const Tree wishes, given_settings(arguments));
  DGN_REQUIRE(!arguments.has("--show") || arguments.text("--show") == "all" || arguments.text("--show") == "answer",
              "--show must be all or answer");
  llm::Chat talk;
  DGN_LET(talk.tools, json_option(arguments, "--tools"));
  DGN_LET(talk.variables, json_option(arguments, "--template"));
  DGN_LET(const auto program, load_program(arguments));
  DGN_LET(const auto model, open_conversation(program, arguments));
  DGN_LET(Tree::List history, opening_messages(arguments, *model->messages().as<Tree::List>()));
  DGN_TRY(model->settings(wishes));
  const bool has_template = llm::summarize(*program).has_chat_template;
  for (const char* name :
       {"--system", "--history", "--tools", "--template", "--begin", "--tool-choice", "--when-full", "--image"}) {
    DGN_REQUIRE(has_template || !arguments.has(name),
                "this model has no chat template, and only continues each line; leave out ", name);
  }
  Report report = report_on(*program, program->variant().target);
  std::cerr << printable(std::exchange(report.text, ""));
  Tree::List replies;
  const std::string begun = arguments.text("--begin");
  const auto given = std::span(arguments.positionals()).subspan(1);
  // The first message takes them all.
  std::span<const std::string> photos = arguments.all("--image");
  for (size_t asked = 0; std::cout && (given.empty() || asked < given.size());) {
    std::optional<std::string> message;
    if (!awaits_reply(history)) {
      message = given.empty() ? typed_line() : given[asked++];
      if (!message) break;
      DGN_REQUIRE(message->find('\0') == std::string::npos, "the input is not UTF-8 text; save it as that");
      history.push_back(question_of(*message, std::exchange(photos, {})));
    }
    if (!begun.empty()) history.push_back(message_of("assistant", begun));
    DGN_LET(const llm::Settings settings, model->settings(wishes));
    DGN_LET(const llm::Tokens prompt, has_template ? llm::Tokens() : model->text_prompt(*message));
    DGN_TRY(has_template ? start_chat(*model, talk, history, settings) : model->start(prompt, settings));
    DGN_LET(const std::string text, read_reply(*model, begun, arguments));
    history = *model->messages().as<Tree::List>();
    if (arguments.has("--conversation")) DGN_TRY(model->save(arguments.text("--conversation")));
    Tree::Map reply = *model->last_reply().as<Tree::Map>();
    reply.push_back({"text", text});
    replies.emplace_back(reply);
    if (model->report().stop_reason != llm::StopReason::kContextFull || settings.when_full != llm::WhenFull::kError)
      continue;
    std::cerr << cat("The context of ", model->context(), " tokens is full, which ends the chat.\n");
    break;
  }
  report.add("replies", replies);
  return report;
}

}  // namespace dragonet::runner
