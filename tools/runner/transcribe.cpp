#include <fstream>
#include <iostream>

#include "base/file.h"
#include "base/record.h"
#include "commands.h"
#include "speech/transcriber.h"
#include "wav_file.h"

namespace dragonet::runner {
namespace {

Result<speech::Task> task_of(const Arguments& arguments) {
  Result<speech::Task> task = parse<speech::Task>(arguments.has("--task") ? arguments.text("--task") : "default");
  DGN_REQUIRE(task.ok(), "--task must be transcribe or translate");
  return task;
}

// Prints a transcript as it grows.
class TranscriptPrinter {
 public:
  explicit TranscriptPrinter(const Arguments& arguments)
      : is_silent_(arguments.has("--json")), shows_times_(arguments.text("--show") == "segments") {}

  void catch_up(const speech::Transcript& transcript) {
    if (is_silent_) return;
    for (; shows_times_ && segments_ < transcript.segments.size(); ++segments_) {
      const auto& [start, end, text] = transcript.segments[segments_];
      std::cout << fixed(start, 2, 8) << ' ' << fixed(end, 2, 8) << "  " << printable(text) << '\n';
    }
    if (!shows_times_)
      std::cout << printable(std::string_view(transcript.text).substr(std::exchange(bytes_, transcript.text.size())));
    std::cout.flush();
  }

  void end_line() const {
    if (bytes_ > 0) std::cout << '\n';
  }

 private:
  bool is_silent_, shows_times_;
  size_t segments_ = 0, bytes_ = 0;
};

Status listen_to(WavReader& wav, speech::Transcriber& transcriber, TranscriptPrinter& printer) {
  for (bool has_ended = false; !has_ended && std::cout;) {
    DGN_LET(const std::span<float> samples, wav.read());
    has_ended = samples.empty();
    const TensorView view{{DType::kFloat32, {std::ssize(samples)}}, reinterpret_cast<std::byte*>(samples.data())};
    DGN_TRY(has_ended ? transcriber.finish() : transcriber.push(view));
    printer.catch_up(transcriber.transcript());
  }
  return {};
}

}  // namespace

Result<Report> transcribe(const Arguments& arguments) {
  DGN_REQUIRE(arguments.positionals().size() == 2, "name a .dgn file, and then a WAV file or - for standard input");
  DGN_REQUIRE(!arguments.has("--show") || arguments.text("--show") == "text" || arguments.text("--show") == "segments",
              "--show must be text or segments");
  DGN_LET(const speech::Task task, task_of(arguments));
  const std::string& path = arguments.positionals()[1];
  std::ifstream file;
  if (path != "-") file.open(path, std::ios::binary);
  if (!file) return system_error(cat("cannot read ", path));
  Result<WavReader> wav = WavReader::open(path == "-" ? std::cin : file);
  if (file.bad()) return system_error(cat("cannot read ", path));
  if (!wav.ok()) return wav.error().within(cat("cannot read ", path));

  DGN_LET(const auto program, load_program(arguments));
  DGN_LET(const auto transcriber, speech::Transcriber::create(program));
  DGN_TRY(transcriber->start({wav->sample_rate(), wav->channels(), arguments.text("--language"), task}));
  Report report = report_on(*program, program->current().variant().target);
  std::cerr << printable(std::exchange(report.text, ""));
  TranscriptPrinter printer(arguments);
  const Status status = listen_to(*wav, *transcriber, printer);
  printer.end_line();
  if (!status.ok()) return status.error().within(path);
  const speech::Transcript& transcript = transcriber->transcript();
  report.add("text", transcript.text);
  report.add("language", transcript.language.empty() ? Tree() : Tree(transcript.language));
  report.add("segments", to_tree(transcript.segments));
  report.add("duration", transcript.duration);
  return report;
}

}  // namespace dragonet::runner
