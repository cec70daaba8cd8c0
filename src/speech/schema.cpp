#include "speech/schema.h"

#include "base/record.h"

namespace dragonet::speech {
namespace {

// A prompt takes four tokens, and a word with its two timestamps takes three more.
constexpr int64_t kLeastContext = 8, kMostContext = 8192;
constexpr int64_t kLeastWindowSeconds = 2, kMostWindowSeconds = 120;

}  // namespace

Result<SpeechData> read_speech_data(const Tree& task, int64_t vocabulary, const TensorType& window) {
  DGN_LET(SpeechData data, parse<SpeechData>(task));
  DGN_TRY(data.mel.validate());
  DGN_REQUIRE(window.dtype == DType::kFloat32 && window.rank() == 3 && window.shape[0] == 1 &&
                  window.shape[1] == data.mel.bands(),
              "its encoder takes ", window, ", which is not a spectrogram of ", data.mel.bands(), " bands");
  const double seconds = static_cast<double>(window.shape[2]) / data.mel.frames_per_second();
  DGN_REQUIRE(seconds >= kLeastWindowSeconds && seconds <= kMostWindowSeconds, "its window must last from ",
              kLeastWindowSeconds, " to ", kMostWindowSeconds, " seconds");
  DGN_REQUIRE(data.context >= kLeastContext && data.context <= kMostContext && data.frames_per_timestamp >= 1 &&
                  data.frames_per_timestamp <= window.shape[2] && data.latest_first_timestamp >= 0,
              "its context or its timestamps are out of range");

  const auto exists = [&](Token token) { return token >= 0 && token < vocabulary; };
  const auto may_exist = [&](Token token) { return token == kNoToken || exists(token); };
  const SpecialTokens& special = data.tokens;
  DGN_REQUIRE(exists(special.start) && exists(special.end) && exists(special.no_speech) &&
                  special.end < special.no_timestamps && special.no_timestamps < vocabulary - 1 &&
                  may_exist(special.transcribe) && may_exist(special.translate) &&
                  std::ranges::all_of(data.suppressed, exists) && std::ranges::all_of(data.suppressed_first, exists),
              "its special tokens do not fit a vocabulary of ", vocabulary);
  const auto is_choice = [&](const Language& language) {
    return data.languages.size() == 1 ? may_exist(language.token) : exists(language.token);
  };
  DGN_REQUIRE(!data.languages.empty() && std::ranges::all_of(data.languages, is_choice),
              "it has no language, or one with no token");
  return data;
}

}  // namespace dragonet::speech
