#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <iostream>

#include "base/record.h"
#include "commands.h"
#include "generate/language_model.h"

namespace dragonet::runner {
namespace {

volatile std::sig_atomic_t is_interrupted = 0;

struct CtrlC final : Interruption {
  bool is_requested(bool /*is_last*/) override { return is_interrupted != 0; }
};

Result<llm::Sampling> sampling_of(const Arguments& arguments) {
  llm::Sampling sampling;
  // Small models wander at the temperature of 1 that they were trained at.
  DGN_LET(sampling.temperature, arguments.real("--temperature", 0.6));
  DGN_LET(sampling.top_p, arguments.real("--top-p", 0.9));
  DGN_LET(sampling.top_k, arguments.integer("--top-k", 0, 0));
  DGN_LET(sampling.repetition_penalty, arguments.real("--repetition-penalty", 1));
  DGN_LET(sampling.seed, arguments.integer("--seed", std::random_device()(), INT64_MIN));
  if (arguments.has("--speculate"))
    DGN_REQUIRE(from_tree(arguments.text("--speculate"), sampling.speculate).ok(),
                "--speculate must be auto, on or off");
  DGN_TRY(sampling.validate());
  return sampling;
}

std::optional<std::string> typed_line() {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  for (std::string line;;) {
    if (isatty(STDIN_FILENO) != 0 && isatty(STDOUT_FILENO) != 0) std::cout << "> " << std::flush;
    if (!std::getline(std::cin, line)) return std::nullopt;
    if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
    if (line.ends_with('\r')) line.pop_back();
    if (line.find_first_not_of(" \t") != std::string::npos) return line;
  }
}

// Ctrl-C ends the reply, and not the chat.
Result<std::string> read_reply(llm::LanguageModel& model, bool is_shown) {
  is_interrupted = 0;
  const auto before = std::signal(SIGINT, [](int /*signal*/) { is_interrupted = 1; });
  std::string reply;
  CtrlC ctrl_c;
  Result<std::optional<std::string>> piece = model.next(&ctrl_c);
  for (; piece.ok() && *piece; piece = model.next(&ctrl_c)) {
    reply += **piece;
    if (is_shown) std::cout << printable(**piece) << std::flush;
    if (is_interrupted != 0 || !std::cout) model.cancel();
  }
  std::signal(SIGINT, before);
  if (is_shown) std::cout << '\n' << std::flush;
  if (!piece.ok() && piece.error().code() != ErrorCode::kCancelled) return piece.error();
  return reply;
}

}  // namespace

Result<Report> chat(const Arguments& arguments) {
  DGN_LET(const llm::Sampling sampling, sampling_of(arguments));
  DGN_LET(const int64_t most, arguments.integer("--max-new-tokens", INT64_MAX, 0));
  DGN_LET(const auto program, load_program(arguments));
  DGN_LET(const auto model, llm::LanguageModel::create(program));
  const bool has_template = llm::summarize(*program).has_chat_template;
  std::vector<llm::Message> history;
  if (arguments.has("--system")) history.push_back({"system", arguments.text("--system")});
  DGN_REQUIRE(has_template || history.empty(),
              "this model has no chat template, and only continues each line; leave out --system");
  Report report = report_on(*program, program->variant().target);
  std::cerr << printable(std::exchange(report.text, ""));
  Tree::List replies;
  const auto given = std::span(arguments.positionals()).subspan(1);
  while (std::cout && (given.empty() || replies.size() < given.size())) {
    const std::optional<std::string> message = given.empty() ? typed_line() : given[replies.size()];
    if (!message) break;
    DGN_REQUIRE(message->find('\0') == std::string::npos, "the input is not UTF-8 text; save it as that");
    history.push_back({"user", *message});
    DGN_LET(const llm::Tokens prompt, has_template ? model->chat_prompt(history) : model->text_prompt(*message));
    DGN_TRY(model->start(prompt, sampling, most));
    DGN_LET(const std::string text, read_reply(*model, !arguments.has("--json")));
    history.push_back({"assistant", text});
    Tree::Map reply = *to_tree(model->report()).as<Tree::Map>();
    reply.push_back({"text", text});
    replies.emplace_back(reply);
    if (model->report().stop_reason != llm::StopReason::kContextFull) continue;
    std::cerr << cat("The context of ", model->context(), " tokens is full, which ends the chat.\n");
    break;
  }
  report.add("replies", replies);
  return report;
}

}  // namespace dragonet::runner
