#pragma once

#include "media/audio/mono_stream.h"
#include "speech/window_decoder.h"

namespace dragonet::speech {

// The numbers are the C API's.
enum class Task { kDefault, kTranscribe, kTranslate };

inline std::span<const std::string_view> names_of(Task /*tag*/) {
  static constexpr std::array<std::string_view, 3> kNames = {"default", "transcribe", "translate"};
  return kNames;
}

struct RecordingOptions {
  int64_t sample_rate = 0, channels = 1;
  std::string language;  // A code or an English name. If it is empty, the checkpoint's own, or else it is detected.
  Task task = Task::kDefault;

  void fields(auto& field) {
    field("sample_rate", sample_rate);
    field("channels", channels);
    field("language", language);
    field("task", task);
  }
};

struct Segment {
  double start = 0, end = 0;  // In seconds.
  std::string text;

  void fields(auto& field) {
    field("start", start);
    field("end", end);
    field("text", text);
  }
};

struct Transcript {
  std::string text;
  std::string language;  // Its code. It is empty while there has been no speech to detect it in.
  std::vector<Segment> segments;
  double duration = 0;  // Of the samples so far, in seconds.

  void fields(auto& field) {
    field("text", text);
    field("language", language);
    field("segments", segments);
    field("duration", duration);
  }
};

// Turns one recording at a time into text as its samples arrive, and keeps only about a window of them.
class Transcriber {
 public:
  static Result<std::unique_ptr<Transcriber>> create(const std::shared_ptr<const Program>& program);

  const SpeechData& data() const { return decoder_.data(); }
  // Begins a recording in place of the last. An error changes nothing.
  Status start(const RecordingOptions& options);
  // Takes samples as MonoStream does, and transcribes each window that they complete. If this or `finish` fails, the
  // recording ends with the transcript that it has.
  Status push(const TensorView& samples, Interruption* interruption = nullptr);
  Status finish(Interruption* interruption = nullptr);
  const Transcript& transcript() const { return transcript_; }
  // In a child that was forked while another thread transcribed, forgets all that the thread may have half changed.
  void abandon_recording();

 private:
  struct Recording {
    RecordingOptions options;
    Request request;
    audio::MonoStream mono;
    audio::LogMel log_mel;
    WindowCutter cutter;
    int64_t given_samples = 0, mono_samples = 0;
    std::vector<float> piece;  // Mono samples on their way to the spectrogram.
  };

  Result<Request> request_of(const RecordingOptions& options) const;
  Status take(const TensorView& samples, Interruption* interruption);
  void pass_on_piece();
  Status read_windows(Interruption* interruption);
  void add_segment(const Window& window, const Passage& passage);

  std::shared_ptr<const Program> program_;
  WindowDecoder decoder_;
  std::optional<Recording> recording_;
  Transcript transcript_;
};

}  // namespace dragonet::speech
