// The fuzzer's targets for speech: a WAV file, and a speech model's description with made-up sound and logits.
#pragma once

#include "runtime/program.h"
#include "targets.h"

namespace dragonet::test {

Status run_wav(std::string_view input);
Status run_speech(std::string_view input);
// Transcribes a second of made-up sound.
Status transcribe_bursts(const std::shared_ptr<const Program>& program);
void add_speech_seeds(std::vector<Seed>& seeds);

}  // namespace dragonet::test
