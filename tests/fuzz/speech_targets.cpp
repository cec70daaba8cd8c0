#include "speech_targets.h"

#include <sstream>

#include "base/record.h"
#include "format/tree_codec.h"
#include "speech/transcriber.h"
#include "wav_file.h"

namespace dragonet::test {
namespace {

struct SpeechCase {
  Tree task;
  int64_t vocabulary = 0, window_frames = 0, seed = 0;

  void fields(auto& field) {
    field("task", task);
    field("vocabulary", vocabulary);
    field("window_frames", window_frames);
    field("seed", seed);
  }
};

TensorView view_of(std::span<float> values) {
  return {{DType::kFloat32, {std::ssize(values)}}, reinterpret_cast<std::byte*>(values.data())};
}

// Returns noise that is switched on and off, with one long pause.
std::vector<float> bursts(int64_t count, int64_t rate, Random& random) {
  std::vector<float> samples(count);
  for (int64_t i = 0; i < count; ++i) {
    const bool sounds = i * 4 / rate % 2 == 1 && (i / rate < 2 || i / rate > 8);
    samples[i] = sounds ? static_cast<float>(random.between(-100, 100)) / 100 : 0;
  }
  return samples;
}

speech::Tokens random_tokens(const speech::SpeechData& data, int64_t vocabulary, Random& random) {
  speech::Tokens tokens;
  std::vector<float> logits(vocabulary);
  for (int64_t left = random.between(0, 10); left > 0; --left) {
    for (float& logit : logits) logit = static_cast<float>(random.between(-100, 100));
    speech::apply_timestamp_rules(data, tokens, logits);
    tokens.push_back(static_cast<speech::Token>(std::ranges::max_element(logits) - logits.begin()));
  }
  return tokens;
}

std::string little(uint64_t value, size_t bytes) { return {reinterpret_cast<const char*>(&value), bytes}; }

std::string wav(std::string_view opening, uint64_t encoding, uint64_t sample_bytes) {
  const std::string format = cat(little(0xFFFE, 2), little(2, 2), little(8000, 4), little(0, 4),
                                 little(2 * sample_bytes, 2), std::string(10, '\0'), little(encoding, 2));
  return cat(opening, "LIST", little(1, 4), "ab", "fmt ", little(format.size(), 4), format, "data", little(48, 4),
             std::string(48, '\x21'));
}

}  // namespace

Status run_wav(std::string_view input) {
  std::istringstream file{std::string(input)};
  DGN_LET(auto reader, runner::WavReader::open(file));
  DGN_LET(auto mono, audio::MonoStream::make(reader.sample_rate(), reader.channels(), 16000));
  for (std::vector<float> results;; results.clear()) {
    DGN_LET(const std::span<float> samples, reader.read());
    if (samples.empty()) {
      mono.finish(results);
      return {};
    }
    DGN_TRY(mono.push(view_of(samples), results));
  }
}

Status run_speech(std::string_view input) {
  DGN_LET(const Tree tree, decode(bytes_over(input).span()));
  DGN_LET(const SpeechCase given, parse<SpeechCase>(tree));
  DGN_LET(const auto claimed, parse<speech::SpeechData>(given.task));
  const TensorType type{DType::kFloat32, {1, claimed.mel.bands(), given.window_frames}};
  DGN_LET(const auto data, speech::read_speech_data(given.task, given.vocabulary, type));
  DGN_REQUIRE(given.vocabulary < 1000 && type.elements() < 10'000 && data.mel.frame_length < 1000,
              "it would take long");
  Random random(given.seed);
  DGN_LET(auto log_mel, audio::LogMel::make(data.mel, MemoryBudget()));
  speech::WindowCutter cutter(data.mel, given.window_frames);
  DGN_LET(const Tensor features, Tensor::allocate(type));
  const auto read_windows = [&] {
    while (const std::optional<speech::Window> window = cutter.next()) {
      cutter.write(*window, features.view());
      cutter.pass(*window, split_passages(data, random_tokens(data, given.vocabulary, random), window->length).frames);
    }
  };
  const std::vector<float> samples = bursts(random.between(0, 12'000), data.mel.sample_rate, random);
  log_mel.push(samples, cutter.frames());
  read_windows();
  log_mel.finish(cutter.frames());
  cutter.end_at(std::ssize(samples) / data.mel.hop);
  read_windows();
  return {};
}

Status transcribe_bursts(const std::shared_ptr<const Program>& program) {
  DGN_LET(const auto transcriber, speech::Transcriber::create(program));
  Random random(0);
  std::vector<float> samples = bursts(8000, 8000, random);
  DGN_TRY(transcriber->start({.sample_rate = 8000}));
  DGN_TRY(transcriber->push(view_of(samples)));
  return transcriber->finish();
}

void add_speech_seeds(std::vector<Seed>& seeds) {
  const std::string riff = cat("RIFF", little(0, 4), "WAVE");
  seeds.push_back({"wav", wav(riff, 1, 3)});
  seeds.push_back({"wav", wav(riff, 3, 8)});
  seeds.push_back(
      {"wav", wav(cat("RF64", little(0, 4), "WAVEds64", little(16, 4), little(0, 8), little(48, 8)), 7, 1)});
  const speech::SpeechData data{.name = "speech",
                                .mel = {1000, 50, 40, {{0, {0.5, 1}}, {20, {1, 0.5, 0.25}}}},
                                .context = 16,
                                .tokens = {.start = 21, .end = 20, .no_timestamps = 24, .no_speech = 23},
                                .frames_per_timestamp = 10,
                                .latest_first_timestamp = 2,
                                .suppressed = {3},
                                .languages = {{"en", "english", 22}}};
  for (const int64_t seed : {1, 2, 3})
    seeds.push_back({"speech", encode(to_tree(SpeechCase{to_tree(data), 45, 65 * seed, seed}))});
}

}  // namespace dragonet::test
