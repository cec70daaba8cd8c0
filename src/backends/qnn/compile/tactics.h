// Ways of writing a graph that give the same result at different costs. docs/npu-speed.md has what each gains.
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
  bool halve_stems = true;    // In 8 bits, a wide or an odd image is two strips.
  bool regroup_convs = true;  // A grouped convolution is a plain one for each 64 outputs.
  bool shuffle_by_convs = true;
  bool band_gates = true;             // In 16 bits, SiLU takes 8 rows at a time.
  bool resize_by_products = true;     // Of an output, in 8 bits.
  bool pad_rows = true;               // Tokens are padded to a multiple of 8.
  bool split_short_attention = true;  // By head.
  bool split_long_attention = false;
  bool widen_short_softmax = true;  // From 8 bits to 16.
  bool widen_long_softmax = false;
  bool linears_as_convs = true;      // Where the input has the axes of an image.
  bool split_integer_phases = true;  // A dilated convolution is a plain one of a batch of small images.
  bool split_float_phases = false;
  bool add_up_taps = true;         // Of a wide dilation in fp16.
  bool means_as_pools = true;      // Of a whole image, in fp16.
  bool mirror_rms_norms = true;    // In 16 bits, that of many rows is half a LayerNorm of x and -x.
  bool reschedule_prompts = true;  // Attention over pages for many tokens asks for another order of work.
  bool stream_weights = true;      // Convolutions that wait for their weights take Qualcomm's level 2.
  bool optimize_most = true;       // Qualcomm's level 3, not 2.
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
    {"resize_by_products", &Tactics::resize_by_products},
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

// For a processor that has none of the NPU's likings.
inline Tactics plain_tactics() {
  Tactics plain;
  for (const NamedTactic& tactic : kTactics) plain.*tactic.choice = false;
  return plain;
}

}  // namespace dragonet::qnn
