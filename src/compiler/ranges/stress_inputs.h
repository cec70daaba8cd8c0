// A stress input is a call that the compiler derives from a method's example: louder, quieter or silent, with other
// token ids, or with other masks. Simulating these calls shows what fp16 does to inputs that the user has not supplied.
#pragma once

#include "compiler/trial/trace.h"

namespace dragonet::ranges {

// Loops are cut off after this many rounds, since one that depends on the data could run forever on a made-up input.
inline constexpr int64_t kMostLoopRounds = 256;

struct StressInput {
  enum Kind {
    kOrdinary,  // An app is likely to pass such an input.
    kUnusual,   // An app may pass such an input, for example silence, and the result should be accurate.
    kExtreme,   // The model itself may be ill-conditioned here, so only values out of range count, and not accuracy.
  };

  std::string name;  // Completes the phrase "on ..." in a message.
  Kind kind;
  Tensors inputs;  // The method's inputs, followed by its states.
  // Marks an input that is too unlikely to justify splitting a model that runs wholly on the accelerator. It gets a
  // remedy only if the remedy for another stress input has already moved nodes to the CPU.
  bool needs_earlier_move = false;
};

// Returns the stress inputs sorted by kind, or none if the method has no example. The first is the example itself. The
// second is the typical call: the example with a random factor on each element, or noise if the example is a
// placeholder such as zeros. The model may refuse some of them, for instance for an index out of bounds.
Result<std::vector<StressInput>> make_stress_inputs(const Tracer& tracer);
// Returns only the typical call. The method must have an example.
Result<Tensors> typical_call(const Tracer& tracer);

// Returns the indices in StressInput::inputs of the signals: the float inputs that are not masks, and so may be louder
// or quieter than in the example.
std::vector<size_t> signal_inputs(const Method& method);
Result<Tensors> with_scaled(Tensors inputs, std::span<const size_t> chosen, double factor);

// Returns whether an input is a mask of zeros and ones. It must be a bool, or its example must hold only those two
// numbers. A float input of ones alone must also mask a softmax.
bool is_padding_mask(const Method& method, size_t input);

// Returns whether some float input's example is all zeros or all ones, which shows little of how the model computes.
bool has_placeholder_example(const Method& method);

// Returns whether one run takes so long that there should be few stress inputs.
bool is_large(const Graph& graph);

}  // namespace dragonet::ranges
