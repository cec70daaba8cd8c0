#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <iostream>

#include "base/file.h"
#include "base/json.h"
#include "base/record.h"
#include "commands.h"
#include "dialogue/dialogue.h"
#include "dialogue/messages.h"
#include "frame_files.h"
#include "text/unicode.h"

namespace dragonet::runner {
namespace {

volatile std::sig_atomic_t is_interrupted = 0;

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// Parses an option whose value is JSON or the path of a JSON file. Returns null if the option is not given.
Result<Tree> json_option(const Arguments& arguments, const std::string& name) {
  if (!arguments.has(name)) return Tree();
  std::string text = arguments.text(name);
  if (!text.starts_with('{') && !text.starts_with('[')) {
    const Result<Bytes> file = read_file(text);
    if (!file.ok()) return file.error().within(cat(name, " ", text));
    DGN_REQUIRE(file->size() <= kMaxJsonBytes, text, " has over ", kMaxJsonBytes, " bytes, which is the limit");
    text.assign(reinterpret_cast<const char*>(file->data()), file->size());
    // UTF-16 with no byte-order mark can be valid UTF-8, but then it contains NULs, which text does not.
    DGN_REQUIRE(llm::from_utf8(text).ok() && text.find('\0') == std::string::npos, "the encoding of ",
                arguments.text(name), " is not UTF-8, or it is not text; save it as UTF-8");
    if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  }
  Result<Tree> tree = parse_json(text);
  return tree.ok() ? std::move(tree) : tree.error().within(name);
}

// Returns only the sampling settings that the command line gives, since the checkpoint supplies the rest.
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

Result<dialogue::ReplyOptions> reply_options(const Arguments& arguments) {
  dialogue::ReplyOptions options{.begin = arguments.text("--begin"), .save_to = arguments.text("--conversation")};
  DGN_LET(options.settings, given_settings(arguments));
  DGN_REQUIRE(!arguments.has("--show") || from_tree(arguments.text("--show"), options.show).ok(),
              "--show must be all or answer");
  DGN_LET(options.tools, json_option(arguments, "--tools"));
  DGN_LET(options.variables, json_option(arguments, "--template"));
  return options;
}

std::vector<image::Frame> frames_of(const std::vector<image::Image>& photos) {
  std::vector<image::Frame> frames;
  std::ranges::transform(photos, std::back_inserter(frames), &image::Image::frame);
  return frames;
}

// Starts the dialogue from --system and --history, and reads the photos that the history and --image name by path.
Result<dialogue::Dialogue> open_dialogue(const Arguments& arguments, const Tree& saved) {
  dialogue::Opening opening{arguments.text("--system")};
  DGN_LET(opening.history, json_option(arguments, "--history"));
  std::vector<image::Image> photos;
  if (opening.history.as<Tree::List>() != nullptr) {
    Tree::List messages = *opening.history.as<Tree::List>();
    DGN_TRY(dialogue::replace_images(messages, [&](const Tree& path) -> Result<Tree> {
      DGN_REQUIRE(path.as<std::string>() != nullptr, R"(an "image" in --history must be the path of a photo)");
      DGN_LET(photos.emplace_back(), read_photo(*path.as<std::string>()));
      return std::ssize(photos) - 1;
    }));
    opening.history = std::move(messages);
  }
  DGN_LET(auto talk, dialogue::Dialogue::create(opening, frames_of(photos), saved));
  photos.clear();
  for (const std::string& path : arguments.all("--image")) {
    DGN_LET(photos.emplace_back(), read_photo(path));
  }
  DGN_TRY(talk.attach(frames_of(photos)));
  return talk;
}

// Returns the next message from standard input, or nothing at its end.
Result<std::optional<std::string>> typed_message() {
  while (std::cin) {
    if (isatty(STDIN_FILENO) != 0 && isatty(STDOUT_FILENO) != 0) std::cout << "> " << std::flush;
    // A carriage return ends a line too, as in Python. After one, a line feed only ends a blank line.
    std::string line;
    for (char next = 0; std::cin.get(next) && next != '\n' && next != '\r';) line += next;
    DGN_LET(std::optional<std::string> message, dialogue::message_in_line(line));
    if (message) return message;
  }
  return std::nullopt;
}

// Prints one reply. While it exists, Ctrl-C ends the reply and not the process.
class Terminal final : public dialogue::Display {
 public:
  explicit Terminal(bool prints) : prints_(prints) {
    is_interrupted = 0;
    old_handler_ = std::signal(SIGINT, [](int /*signal*/) { is_interrupted = 1; });
  }
  ~Terminal() override {
    std::signal(SIGINT, old_handler_);
    if (prints_) std::cout << '\n' << std::flush;
  }

  bool is_requested(bool /*is_last*/) override { return is_interrupted != 0; }
  bool show(llm::PieceKind /*kind*/, const std::string& text) override {
    if (prints_) std::cout << text << std::flush;
    return is_interrupted == 0 && std::cout;
  }

 private:
  bool prints_;
  void (*old_handler_)(int);
};

}  // namespace

Result<Report> chat(const Arguments& arguments) {
  DGN_LET(const dialogue::ReplyOptions options, reply_options(arguments));
  DGN_LET(const auto program, load_program(arguments));
  DGN_LET(const auto model, dialogue::resume_or_create(program, options.save_to));
  DGN_LET(dialogue::Dialogue talk, open_dialogue(arguments, model->messages()));
  const dialogue::Speaker speaker{*program, *model};
  DGN_TRY(talk.check(speaker, options));
  Report report = report_on(*program, program->variant().target);
  std::cerr << printable(std::exchange(report.text, ""));
  Tree::List replies;
  const auto given = std::span(arguments.positionals()).subspan(1);
  for (size_t asked = 0; std::cout && (given.empty() || asked < given.size());) {
    if (!talk.awaits_reply()) {
      DGN_LET(const std::optional<std::string> message, given.empty() ? typed_message() : given[asked++]);
      if (!message) break;
      DGN_TRY(talk.ask(*message));
    }
    {
      Terminal terminal(!arguments.has("--json"));
      DGN_LET(replies.emplace_back(), talk.reply(speaker, options, terminal));
    }
    if (const auto& notice = field_of<std::string>(replies.back(), "notice"); !notice.empty()) {
      std::cerr << notice << '\n';
      break;
    }
  }
  report.add("replies", replies);
  return report;
}

}  // namespace dragonet::runner
