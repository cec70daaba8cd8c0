// A tactic is a way of writing a graph that gives the same result at a different cost. docs/npu-speed.md says what each
// one gains.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace dragonet::qnn {

// A softmax or an attention is long from this many keys on.
inline constexpr int64_t kManyKeys = 256;

// The defaults are what Qualcomm's estimate of cycles rewards on most models. Tuning tries the opposite of each.
struct Tactics {
  bool fold_stems = true;     // A strided convolution of few channels reads 2 x 2 pixels as one.
  bool halve_stems = true;    // In 8 bits, a stem over a wide or odd-sized image runs as two strips.
  bool regroup_convs = true;  // A grouped convolution is a plain one for each 64 outputs.
  bool shuffle_by_convs = true;
  bool band_gates = true;             // In 16 bits, SiLU takes 8 rows at a time.
  bool resize_by_matmuls = true;      // In 8 bits, an upsampled output is two matmuls.
  bool pad_rows = true;               // Tokens are padded to a multiple of 8.
  bool split_short_attention = true;  // Attention runs one head at a time.
  bool split_long_attention = false;
  bool widen_short_softmax = true;  // An 8-bit softmax runs in 16 bits.
  bool widen_long_softmax = false;
  bool linears_as_convs = true;      // A linear layer of an image is a 1x1 convolution.
  bool split_integer_phases = true;  // A dilated convolution is a plain one over a batch of sub-images.
  bool split_float_phases = false;
  bool add_up_taps = true;         // In fp16, a widely dilated convolution is a sum of 1x1 convolutions.
  bool means_as_pools = true;      // In fp16, the mean of a whole image is an average pool.
  bool mirror_rms_norms = true;    // In 16 bits, an RMS norm of many rows is a LayerNorm of x and -x.
  bool reschedule_prompts = true;  // Paged attention over many tokens asks for another schedule.
  bool stream_weights = true;      // Memory-bound convolutions use Qualcomm's optimisation level 2.
  bool optimize_most = true;       // Other graphs use level 3.
};

struct NamedTactic {
  std::string_view name;
  bool Tactics::* choice;
};

inline constexpr auto kTactics = std::to_array<NamedTactic>({
    {"fold_stems", &Tactics::fold_stems},
    {"halve_stems", &Tactics::halve_stems},
    {"regroup_convs", &Tactics::regroup_convs},
    {"shuffle_by_convs", &Tactics::shuffle_by_convs},
    {"band_gates", &Tactics::band_gates},
    {"resize_by_matmuls", &Tactics::resize_by_matmuls},
    {"pad_rows", &Tactics::pad_rows},
    {"split_short_attention", &Tactics::split_short_attention},
    {"split_long_attention", &Tactics::split_long_attention},
    {"widen_short_softmax", &Tactics::widen_short_softmax},
    {"widen_long_softmax", &Tactics::widen_long_softmax},
    {"linears_as_convs", &Tactics::linears_as_convs},
    {"split_integer_phases", &Tactics::split_integer_phases},
    {"split_float_phases", &Tactics::split_float_phases},
    {"add_up_taps", &Tactics::add_up_taps},
    {"means_as_pools", &Tactics::means_as_pools},
    {"mirror_rms_norms", &Tactics::mirror_rms_norms},
    {"reschedule_prompts", &Tactics::reschedule_prompts},
    {"stream_weights", &Tactics::stream_weights},
    {"optimize_most", &Tactics::optimize_most},
});

// Returns every tactic turned off, for the GPU.
inline Tactics plain_tactics() {
  Tactics plain;
  for (const NamedTactic& tactic : kTactics) plain.*tactic.choice = false;
  return plain;
}

}  // namespace dragonet::qnn
