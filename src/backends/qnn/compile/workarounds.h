// The faults of Qualcomm's library that the compiler works around.
//
// To add one, add a row to kWorkarounds, ask works_around() where it applies, add a reproducer to
// tests/python/workarounds.py, and run `make workarounds`, which writes the table into docs/npu.md.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace dragonet::qnn {

struct Workaround {
  std::string_view name;
  std::string_view fault;    // What goes wrong, and under which condition.
  std::string_view instead;  // What Dragonet does.
  // The QNN versions on which the reproducer failed with the workaround off. The sweep verifies them.
  std::string_view seen_on;
};

inline constexpr auto kWorkarounds = std::to_array<Workaround>({
    // Convolutions.
    {"window_in_padding",
     "A convolution is wrong or crashes if a window lies wholly in the padding, even if the zeros come from a separate "
     "pad or concatenation",
     "Fills those outputs with the bias, and computes only the rest", "2.47, 2.51"},
    {"lone_row_beside_bias",
     "A convolution of a single row is wrong or crashes if the row is cut from an image and its result is concatenated "
     "with rows of bias",
     "Computes the row twice, and drops one copy", "2.47, 2.51"},
    {"stride_of_one_window", "A convolution is wrong if it has a stride along an axis with only one window or pixel",
     "Crops that axis to the window, and drops the stride", "2.47, 2.51"},
    {"dilated_single_tap",
     "A dilation along an axis with a kernel size of 1 has no effect, but may select a faulty dilated kernel",
     "Drops that dilation", ""},
    {"wide_dilation_bias",
     "An fp16 dilated convolution adds its bias wrongly if the input under one window outgrows VTCM, as in DeepLabV3's "
     "head",
     "Computes a 1x1 convolution for each tap, or adds the bias afterwards", "2.47, 2.51"},
    {"folded_row_padding",
     "An fp16 convolution of one row is wrong if it keeps a length that is a multiple of 8, and pads by more than an "
     "eighth of that length",
     "Computes a spare column", "2.47, 2.51"},
    {"strided_depthwise",
     "A strided depthwise convolution can be wrong if it is larger than 7x7 or dilated, or if its windows skip pixels",
     "Computes it with a stride of 1, and subsamples the result", "2.47, 2.51"},
    {"dilated_depthwise", "An fp16 dilated depthwise convolution is wrong with more than 7 taps along an axis",
     "Replaces the dilation with taps of zero", "2.47, 2.51"},
    {"large_integer_depthwise", "Some quantized depthwise convolutions larger than 7x7 are wrong", "Runs them in fp16",
     "2.51"},
    {"padded_1x1_depthwise", "A padded 1x1 depthwise convolution is wrong in 16 bits", "Runs it in fp16", "2.51"},
    {"crop_before_conv", "A crop of an image is folded into the next convolution, sometimes wrongly",
     "Crops with a gather", "2.47, 2.51"},
    {"transposed_conv_gaps",
     "A transposed convolution may be wrong if its stride exceeds its kernel, or its padding is as large as its kernel",
     "Runs a plain convolution over an input with zeros between its pixels", ""},
    // Pools.
    {"pool_starts_in_padding", "A pool is wrong if half of its first window is padding, as in a padded 2x2 pool",
     "Pools one axis at a time", "2.47, 2.51"},
    {"pool_of_one_pixel_axis", "Some pools are wrong if their window reaches beyond an axis of one pixel",
     "Pools one axis at a time", "2.47, 2.51"},
    {"padded_pool_skips_pixels", "Some padded pools crash if their stride exceeds their window",
     "Pools one axis at a time", "2.47, 2.51"},
    {"average_of_one_channel", "Some average pools of an image with one channel are wrong",
     "Pools one axis at a time, or uses a reduction", "2.47, 2.51"},
    {"average_of_one_column",
     "An average pool of an image with one column may be wrong. The only known case also needs "
     "`pool_of_one_pixel_axis`",
     "Pools one axis at a time", ""},
    {"fp16_average_window",
     "Most padded fp16 average pools are zero or shifted, except square ones of 2, 3 or 5. So are some unpadded ones "
     "wider than 5",
     "Runs a depthwise convolution, or beyond 7x7 pools one axis at a time", "2.47, 2.51"},
    {"integer_average_edges", "Some padded quantized average pools are wrong at the edges", "Runs them in fp16",
     "2.47, 2.51"},
    // Data movement.
    {"last_axis_pad", "Padding the last axis with zeros exposes stale memory, often left by an earlier run",
     "Concatenates the zeros", "2.47, 2.51"},
    {"trailing_constant", "A quantized constant that is concatenated at the end of the last axis exposes stale memory",
     "Splits the constant in two, or concatenates it twice and slices", "2.47, 2.51"},
    {"narrow_gather",
     "A quantized gather of 32 or more pixels is wrong if a pixel's size in bytes divides 32, as in a reflection pad "
     "or a flip",
     "Runs it in fp16", "2.47, 2.51"},
    {"unchecked_index", "A scatter ignores an index that is out of range",
     "Checks indices in the graph or as they enter it, and fails the run", "2.47, 2.51"},
    // Elementwise functions.
    {"exp_range", "In fp16, `exp` is NaN from about -89 down", "Clamps its input, and guards the upper end",
     "2.47, 2.51"},
    {"log_of_zero", "In fp16, `log(0)` is -7.6, which is above the logarithm of small positive numbers",
     "Clamps its input, and guards it", "2.47, 2.51"},
    {"negative_base", "In fp16, `pow` takes the logarithm of its base, so a negative base may give a wrong result",
     "Multiplies out whole exponents up to 16, and guards the base of other powers", ""},
    {"divisor_range",
     "In fp16, a division multiplies by a reciprocal, which overflows or vanishes for extreme divisors",
     "Guards that the divisor's magnitude is from 2^-16 to 16384", "2.47, 2.51"},
    {"fused_tanh", "In fp16, a `tanh` that is fused into the layer before it loses the digits of small values",
     "Puts a clamp between the two", "2.47, 2.51"},
    {"imprecise_activation",
     "In fp16, `sigmoid`, `sin`, `atan`, `elu` and `hardswish` are off by 1e-4 to 2e-3 however small the result, and "
     "GELU and SiLU reach only about 47 dB",
     "Decomposes them [where that matters](checking.md#other-inputs)", "2.47, 2.51"},
    {"fixed_output_range",
     "A quantized `sigmoid`, `tanh` or `softmax` may ignore the scale that is given for its output",
     "Gives the output the scale that the NPU uses", ""},
    {"tall_silu", "In 16 bits, `x * sigmoid(x)` of more than 8 rows is often wrong, and overwrites other tensors",
     "Takes an image 8 rows at a time. Elsewhere it requantizes one `x`, so that the two operators are not fused",
     "2.47, 2.51"},
    {"added_zeros", "A quantized addition of zeros is dropped, together with its change of scale",
     "Requantizes without adding", "2.47, 2.51"},
    // Matmuls, norms and attention.
    {"wide_log_softmax", "`log_softmax` is wrong for a row that spans more than about 200", "Decomposes it",
     "2.47, 2.51"},
    {"rms_norm_axes", "An fp16 or 8-bit `RmsNorm` of four axes is wrong in some rows", "Reshapes its input to a matrix",
     "2.47, 2.51"},
    {"block_fully_connected", "`FullyConnected` is wrong for some shapes of block-quantized 4-bit weights",
     "Runs a 1x1 convolution", "2.47, 2.51"},
    {"implicit_transposes",
     "The validator has crashed on a `MatMul` without transpose parameters, though only with per-channel weights, "
     "which Dragonet does not give it",
     "Always passes both parameters", ""},
    {"concat_of_16_rows",
     "Three or more 16-bit sums of exactly 16 rows are scrambled when they are concatenated, as attention's heads are",
     "Concatenates them as 2 x 8 rows", "2.47, 2.51"},
    {"single_tile_page", "A cache page of a single tile is refused for keys, and read as plain rows for values",
     "Gives a page at least two tiles, or stores it as rows", "2.47, 2.51"},
    // Any operator.
    {"mismatched_shapes", "An operator whose shapes do not match compiles without an error",
     "Validates every operator first", "2.47, 2.51"},
});

// A row of kWorkarounds. A string literal that names no row does not compile.
struct WorkaroundId {
  consteval WorkaroundId(const char* name) : row(row_of(name)) {}  // NOLINT(google-explicit-constructor)
  explicit constexpr WorkaroundId(size_t index) : row(index) {}
  static Result<WorkaroundId> find(std::string_view name);

  size_t row;

 private:
  static consteval size_t row_of(std::string_view name) {
    size_t index = 0;
    while (kWorkarounds.at(index).name != name) ++index;
    return index;
  }
};

// Returns true unless a test has turned the workaround off, and records that it applied. So ask it last, once the
// fault's condition is known to hold.
bool works_around(WorkaroundId id);

// The two functions below are for tests, and act on the whole process. No option or environment variable reaches them.

// Turns a workaround off for the rest of the process.
void disable_workaround(WorkaroundId id);
// Returns the names of the workarounds that have applied since the last call.
std::vector<std::string_view> take_applied_workarounds();

}  // namespace dragonet::qnn
