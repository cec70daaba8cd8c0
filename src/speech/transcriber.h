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
  // A code or an English name. If empty, the checkpoint's default is used, or else it is detected.
  std::string language;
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
  std::string language;  // The language's code. It is empty until there has been speech to detect it from.
  std::vector<Segment> segments;
  double duration = 0;  // The length of the audio so far, in seconds.

  void fields(auto& field) {
    field("text", text);
    field("language", language);
    field("segments", segments);
    field("duration", duration);
  }
};

// Transcribes one recording at a time as its samples arrive. It keeps only about one window of audio.
class Transcriber {
 public:
  static Result<std::unique_ptr<Transcriber>> create(const std::shared_ptr<const Program>& program);

  const SpeechData& data() const { return decoder_.data(); }
  // Starts a new recording, and discards the previous one. An error changes nothing.
  Status start(const RecordingOptions& options);
  // Takes samples in the form that MonoStream does, and transcribes each window that they complete. If this or `finish`
  // fails, the recording ends, and keeps its transcript so far.
  Status push(const TensorView& samples, Interruption* interruption = nullptr);
  Status finish(Interruption* interruption = nullptr);
  const Transcript& transcript() const { return transcript_; }
  // Discards any half-changed state in a child that was forked while another thread was transcribing.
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
