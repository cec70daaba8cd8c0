#include "media/audio/log_mel.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "media/audio/resampler.h"

namespace dragonet::audio {
namespace {

constexpr int64_t kFramesTogether = 8;
constexpr int64_t kMaxFrameLength = 8192, kMaxBands = 512;
constexpr int64_t kMinFramesPerSecond = 10, kMaxFramesPerSecond = 400;

}  // namespace

Status MelSettings::validate() const {
  DGN_REQUIRE(sample_rate >= kMinSampleRate && sample_rate <= kMaxSampleRate && frame_length >= 2 &&
                  frame_length <= kMaxFrameLength && hop >= 1 && hop <= frame_length &&
                  hop * kMinFramesPerSecond <= sample_rate && hop * kMaxFramesPerSecond >= sample_rate &&
                  bands() >= 1 && bands() <= kMaxBands,
              "its spectrogram's sizes are out of range");
  const int64_t bins = frame_length / 2 + 1;
  for (const MelFilter& filter : filters) {
    DGN_REQUIRE(filter.first >= 0 && filter.first <= bins - std::ssize(filter.weights) &&
                    std::ranges::all_of(filter.weights, [](double weight) { return weight >= 0 && weight <= 1; }),
                "a mel filter is out of range");
  }
  return {};
}

Result<LogMel> LogMel::make(MelSettings settings, const MemoryBudget& memory) {
  DGN_TRY(settings.validate());
  LogMel made;
  const int64_t length = settings.frame_length;
  DGN_LET(made.fft_, media::RealFft::make(length, memory));
  for (int64_t i = 0; i < length; ++i) {
    const double angle = 2 * std::numbers::pi * static_cast<double>(i) / static_cast<double>(length);
    made.window_.push_back(static_cast<float>(0.5 - 0.5 * std::cos(angle)));
  }
  made.work_.resize((length + 2 * made.fft_.bins()) * kFramesTogether + made.fft_.scratch_floats(kFramesTogether));
  made.settings_ = std::move(settings);
  return made;
}

void LogMel::transform(const float* samples, int64_t count, std::vector<float>& frames) {
  const int64_t values = fft_.bins() * kFramesTogether;
  float* const windowed = work_.data();
  float* const power = windowed + fft_.length() * kFramesTogether;
  float* const imaginary = power + values;
  for (int64_t frame = 0; frame < count; ++frame) {
    for (int64_t i = 0; i < fft_.length(); ++i)
      windowed[i * kFramesTogether + frame] = samples[frame * settings_.hop + i] * window_[i];
  }
  fft_.forward(windowed, {power, imaginary}, kFramesTogether, imaginary + values);
  for (int64_t i = 0; i < values; ++i) power[i] = power[i] * power[i] + imaginary[i] * imaginary[i];

  const int64_t bands = settings_.bands();
  frames.resize(frames.size() + count * bands);
  float* level = frames.data() + frames.size() - count * bands;
  for (const MelFilter& filter : settings_.filters) {
    std::array<float, kFramesTogether> sums{};
    const float* bin = power + filter.first * kFramesTogether;
    for (const double weight : filter.weights) {
      for (float& sum : sums) sum += static_cast<float>(weight) * *bin++;
    }
    for (int64_t frame = 0; frame < count; ++frame) level[frame * bands] = std::max(kSilence, std::log10(sums[frame]));
    ++level;
  }
}

void LogMel::push(std::span<const float> samples, std::vector<float>& frames) {
  samples_.insert(samples_.end(), samples.begin(), samples.end());
  const int64_t length = settings_.frame_length;
  if (!is_mirrored_) {
    if (std::ssize(samples_) <= length / 2) return;
    const std::vector<float> after_first(samples_.begin() + 1, samples_.begin() + 1 + length / 2);
    samples_.insert(samples_.begin(), after_first.rbegin(), after_first.rend());
    is_mirrored_ = true;
  }
  if (std::ssize(samples_) < length) return;
  const int64_t count = (std::ssize(samples_) - length) / settings_.hop + 1;
  for (int64_t first = 0; first < count; first += kFramesTogether)
    transform(samples_.data() + first * settings_.hop, std::min(kFramesTogether, count - first), frames);
  samples_.erase(samples_.begin(), samples_.begin() + count * settings_.hop);
}

void LogMel::finish(std::vector<float>& frames) { push(std::vector<float>(settings_.frame_length - 1), frames); }

}  // namespace dragonet::audio
