// dragonet-run: runs, times and chats with .dgn files on a device, with no Python.
#include <csignal>
#include <cstdlib>
#include <iostream>

#include "commands.h"

namespace dragonet::runner {
namespace {

constexpr std::string_view kLoadOptions =
    "--target --backend --self-test --threads --option --qnn-path --cache-dir --kernel-library --max-memory "
    "--max-loop-rounds";

struct Command {
  std::string_view name, operands, summary, options;
  Result<Report> (*execute)(const Arguments& arguments);
};

constexpr Command kCommands[] = {
    {"run", "FILE.dgn INPUT...", "Runs once. --output names a folder for output_0.npy and so on.",
     "--method --output --frame --row-stride --rotation --mirrored --yuv-matrix --yuv-range", run},
    {"bench", "FILE.dgn [INPUT...]", "Times loading and running, and measures the memory.",
     "--method --runs --seconds --prompt-tokens --new-tokens", bench},
    {"profile", "FILE.dgn [INPUT...]", "Shows the time by operator and by PyTorch module.", "--method --runs --top",
     profile},
    {"chat", "FILE.dgn [MESSAGE...]", "Answers the messages, or each line of the input. Ctrl-C stops a reply.",
     "--system --history --tools --template --begin --max-new-tokens --stop --temperature --top-k --top-p --min-p "
     "--repetition-penalty --logit-bias --seed --speculate --json-schema --regex --tool-choice --when-full --adapter "
     "--conversation --show --image",
     chat},
    {"embed", "FILE.dgn [TEXT...]", "Gives a vector for each text, or for each line of --input or of the input.",
     "--input --output --prompt-name --prompt", embed},
    {"transcribe", "FILE.dgn RECORDING.wav", "Writes down what is said. - reads the recording from the input.",
     "--language --task --show", transcribe},
    {"doctor", "[FILE.dgn]",
     "Names the SoC, and tries its NPU; or holds each method of the file against its CPU variant.", "", doctor},
};

constexpr Command kExecutorFlags = {
    "--model_path", "FILE.dgn", "Takes the flags of ExecuTorch's runners, and writes output_<run>_<i>.raw as they do.",
    "--model_path --input_list_path --inputs --output_folder_path --output_file --iteration --num_executions "
    "--warm_up --method_index --method_name --shared_buffer --cpu_threads --etdump_path --print_output",
    run_as_executorch};

std::string usage() {
  std::string text = "usage: dragonet-run COMMAND ...\n\n";
  const auto add = [&](const Command& command) {
    text += cat("  ", command.name, " ", command.operands, "\n      ", command.summary, "\n");
    if (!command.options.empty()) text += cat("      ", command.options, "\n");
  };
  std::ranges::for_each(kCommands, add);
  add(kExecutorFlags);
  return cat(text,
             "\nAn input is a .npy file, a tensor's bare bytes, a PPM photo, or with --frame nv21:1920x1080 a camera's "
             "frame.\nEach option takes a value, and all commands have\n  ",
             kLoadOptions, "\nand the flags --json and --verbose. An --option is such as performance=burst.\n");
}

Result<Report> execute(std::span<char* const> words) {
  const std::string_view name = words[0];
  const bool is_flag = name.starts_with('-');
  const auto* command = is_flag ? &kExecutorFlags : std::ranges::find(kCommands, name, &Command::name);
  DGN_REQUIRE(is_flag || command != std::end(kCommands), "there is no command '", name, "'; there are ",
              join(kCommands, ", ", [](const Command& known) { return known.name; }));
  DGN_LET(const Arguments arguments,
          Arguments::parse(words.subspan(is_flag ? 0 : 1), cat(kLoadOptions, " ", command->options)));
  if (arguments.has("--verbose")) setenv("DRAGONET_VERBOSE", "1", 1);
  return command->execute(arguments);
}

int respond(std::span<char* const> words) {
  const auto is_given = [&](std::string_view flag) {
    const auto end = std::ranges::find(words, std::string_view("--"));
    return std::find(words.begin(), end, flag) != end;
  };
  if (words.empty() || is_given("--help") || is_given("-h") || is_given("--version")) {
    std::cout << (is_given("--version") ? "dragonet-run " DRAGONET_VERSION "\n" : usage());
    return words.empty() ? 2 : 0;
  }
  const Result<Report> report = execute(words);
  if (is_given("--json")) {
    std::cout << printable_json(report.ok() ? report->facts : Tree::Map{{"error", report.error().message()}}) << '\n';
  } else if (report.ok()) {
    std::cout << printable(report->text);
  }
  if (!report.ok()) std::cerr << "error: " << printable(report.error().message()) << '\n';
  return report.ok() && report->ok ? 0 : 1;
}

}  // namespace
}  // namespace dragonet::runner

int main(int argc, char** argv) {
  // A write beyond the limit on a file's size then fails with a message, and its draft is removed.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    const int status = dragonet::runner::respond({argv + 1, argv + argc});
    if (std::cout.flush()) return status;
    std::fputs("error: cannot write to standard output\n", stderr);
    return 1;
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "error: %s\n",
                 dynamic_cast<const std::bad_alloc*>(&failure) != nullptr ? "out of memory" : failure.what());
    return 1;
  }
}
