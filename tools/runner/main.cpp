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
    {"run", "FILE.dgn INPUT...", "Runs a method once. --output names a folder for output_0.npy and so on.",
     "--method --output --frame --row-stride --rotation --mirrored --yuv-matrix --yuv-range", run},
    {"bench", "FILE.dgn [INPUT...]",
     "Times loading and running, and measures memory. It times exactly --runs runs, or else runs for --seconds (3).",
     "--method --runs --seconds --prompt-tokens --new-tokens", bench},
    {"profile", "FILE.dgn [INPUT...]", "Shows the median time over --runs (10), by operator and by PyTorch module.",
     "--method --runs --depth --top", profile},
    {"chat", "FILE.dgn [MESSAGE...]", "Answers the messages, or each line of standard input. Ctrl-C stops a reply.",
     "--system --history --tools --template --begin --max-new-tokens --stop --temperature --top-k --top-p --min-p "
     "--repetition-penalty --logit-bias --seed --speculate --json-schema --regex --tool-choice --when-full --adapter "
     "--conversation --show --image",
     chat},
    {"embed", "FILE.dgn [TEXT...]", "Prints a vector for each text, or for each line of --input or of standard input.",
     "--input --output --prompt-name --prompt", embed},
    {"transcribe", "FILE.dgn RECORDING.wav", "Prints what is said in a recording. The path - means standard input.",
     "--language --task --show", transcribe},
    {"doctor", "[FILE.dgn]",
     "Names the SoC and tests its NPU. Given a file, it compares each method's results on --target with the CPU's.", "",
     doctor},
};

constexpr Command kExecutorFlags = {
    "--model_path", "FILE.dgn", "Takes the flags of ExecuTorch's runners, and writes output_<run>_<i>.raw as they do.",
    "--model_path --input_list_path --inputs --output_folder_path --output_file --iteration --num_executions "
    "--warm_up --method_index --method_name --shared_buffer --cpu_threads --etdump_path --print_output",
    run_as_executorch};

constexpr std::string_view kCommonHelp = R"(
An input is a .npy file, a tensor's raw bytes, a PPM or PGM photo, or a camera frame (with --frame nv21:1920x1080).
Each option above takes a value, which means what it does in `dragonet COMMAND --help`. Every command also takes:

  --target NAME            the variant to run, such as SM8650 or cpu; by default, the first that runs here
  --backend npu|gpu|cpu    fail instead of falling back to another backend's variant
  --self-test WHEN         when to check the accelerator against results stored in the file: once, always or never
  --threads COUNT          the CPU's threads; by default, one for each performance core
  --option NAME=VALUE      an option for each run, such as performance=burst; may be repeated
  --qnn-path PATH          libQnnHtp.so, its folder, or a QNN SDK
  --cache-dir FOLDER       where to keep code that is prepared on the device, and the self-test's verdict
  --kernel-library PATH    a library of custom kernels; may be repeated
  --max-memory BYTES       the most memory that the program may allocate
  --max-loop-rounds COUNT  the most loop iterations and branches in one run; by default, a million
  --json                   print the result as JSON
  --verbose                show Qualcomm's log
)";

std::string usage() {
  std::string text = "usage: dragonet-run COMMAND ...\n\n";
  const auto add = [&](const Command& command) {
    text += cat("  ", command.name, " ", command.operands, "\n      ", command.summary, "\n");
    if (!command.options.empty()) text += cat("      ", command.options, "\n");
  };
  std::ranges::for_each(kCommands, add);
  add(kExecutorFlags);
  return cat(text, kCommonHelp);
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
  // Ignoring this signal turns a write past the file size limit into an error, so the temporary file is removed.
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
