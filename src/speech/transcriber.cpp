#include "speech/transcriber.h"

#include <algorithm>
#include <cmath>

#include "text/unicode.h"

namespace dragonet::speech {
namespace {

// Samples are converted this many at a time, so that a caller's large array is never copied whole.
constexpr int64_t kPieceSamples = 16384;
constexpr const char* kNoRecording = "no recording is in progress; start one first";

// A locale such as "pt-BR" or "pt_BR" counts as its language.
Result<const Language*> find_language(const std::vector<Language>& languages, std::string_view asked) {
  const std::string_view code = asked.substr(0, asked.find_first_of("-_"));
  const auto found = std::ranges::find_if(languages, [&](const Language& known) {
    return equal_ignoring_case(known.code, code) || equal_ignoring_case(known.name, asked);
  });
  DGN_REQUIRE(found != languages.end(), "the model has no language '", asked, "'; it has ",
              join(languages, ", ", [](const Language& known) { return known.code; }));
  return &*found;
}

}  // namespace

Result<std::unique_ptr<Transcriber>> Transcriber::create(const std::shared_ptr<const Program>& program) {
  auto made = std::make_unique<Transcriber>();
  made->program_ = program;
  DGN_TRY(made->decoder_.open(program));
  return made;
}

Result<Request> Transcriber::request_of(const RecordingOptions& options) const {
  const bool translates = options.task == Task::kDefault ? data().translates : options.task == Task::kTranslate;
  Request request{.task = translates ? data().tokens.translate : data().tokens.transcribe};
  DGN_REQUIRE(!translates || request.task != kNoToken, "the model cannot translate; use a multilingual checkpoint");
  if (const std::string& language = options.language.empty() ? data().language : options.language; !language.empty()) {
    DGN_LET(request.language, find_language(data().languages, language));
  } else if (data().languages.size() == 1) {
    request.language = data().languages.data();
  }
  return request;
}

Status Transcriber::start(const RecordingOptions& options) {
  DGN_LET(const Request request, request_of(options));
  DGN_LET(auto mono, audio::MonoStream::make(options.sample_rate, options.channels, data().mel.sample_rate));
  DGN_LET(auto log_mel, audio::LogMel::make(data().mel, program_->memory()));
  recording_ = Recording{options, request, std::move(mono), std::move(log_mel),
                         WindowCutter(data().mel, decoder_.features().shape().back())};
  transcript_ = {.language = request.language != nullptr ? request.language->code : ""};
  return {};
}

Status Transcriber::push(const TensorView& samples, Interruption* interruption) {
  DGN_REQUIRE(recording_, kNoRecording);
  const int64_t count = samples.type.elements();
  for (int64_t first = 0; first < count; first += kPieceSamples) {
    const TensorType type{samples.type.dtype, {std::min(kPieceSamples, count - first)}};
    if (Status status = take({type, samples.data + first * size_of(type.dtype)}, interruption); !status.ok()) {
      recording_.reset();
      return status;
    }
  }
  return {};
}

Status Transcriber::take(const TensorView& samples, Interruption* interruption) {
  // The model normally checks for an interruption, but it does not run during a long silence.
  if (interruption != nullptr && interruption->is_requested(false))
    return fail(ErrorCode::kCancelled, "the transcription was interrupted");
  Recording& own = *recording_;
  DGN_TRY(own.mono.push(samples, own.piece));
  own.given_samples += samples.type.elements();
  const int64_t per_channel = own.given_samples / own.options.channels;
  transcript_.duration = static_cast<double>(per_channel) / static_cast<double>(own.options.sample_rate);
  pass_on_piece();
  return read_windows(interruption);
}

Status Transcriber::finish(Interruption* interruption) {
  DGN_REQUIRE(recording_, kNoRecording);
  Recording& own = *recording_;
  own.mono.finish(own.piece);
  pass_on_piece();
  own.log_mel.finish(own.cutter.frames());
  own.cutter.end_at(own.mono_samples / data().mel.hop);
  Status status = read_windows(interruption);
  recording_.reset();
  return status;
}

void Transcriber::pass_on_piece() {
  Recording& own = *recording_;
  own.log_mel.push(own.piece, own.cutter.frames());
  own.mono_samples += std::ssize(own.piece);
  own.piece.clear();
}

Status Transcriber::read_windows(Interruption* interruption) {
  Recording& own = *recording_;
  while (const std::optional<Window> window = own.cutter.next()) {
    own.cutter.write(*window, decoder_.features());
    DGN_LET(const Reading reading, decoder_.read(*window, own.request, interruption));
    if (own.request.language != nullptr) transcript_.language = own.request.language->code;
    for (const Passage& passage : reading.passages) add_segment(*window, passage);
    own.cutter.pass(*window, reading.frames);
  }
  return {};
}

void Transcriber::add_segment(const Window& window, const Passage& passage) {
  std::string bytes;
  for (const Token token : passage.tokens) {
    if (token < std::ssize(data().tokenizer.pieces)) bytes += data().tokenizer.pieces[token];
  }
  // The C API returns the text as a null-terminated string.
  std::erase(bytes, '\0');
  const std::string text = llm::take_characters(bytes, true);
  const size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string::npos) return;
  const size_t end = text.find_last_not_of(" \t\r\n") + 1;
  // The model's own leading space is kept, since some writing systems put no space between passages.
  transcript_.text += transcript_.text.empty() ? text.substr(first, end - first) : text.substr(0, end);

  const double rate = data().mel.frames_per_second();
  const FrameRange spoken = window.spoken_part(passage.frames, rate).value_or(passage.frames);
  const auto seconds = [&](int64_t frame) {
    return static_cast<double>(window.offset + std::min(frame, window.length)) / rate;
  };
  transcript_.segments.push_back({seconds(spoken.start), seconds(spoken.end), text.substr(first, end - first)});
}

void Transcriber::abandon_recording() {
  abandon(recording_, transcript_);
  decoder_.abandon_window();
}

}  // namespace dragonet::speech
