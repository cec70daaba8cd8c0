// Inputs that the compiler makes from an example, to learn what fp16 does to the inputs that it has not been shown.
#pragma once

#include "compiler/trial/trace.h"

namespace dragonet::ranges {

// A loop that depends on the data could go on for any time on a made-up input.
inline constexpr int64_t kMostLoopRounds = 256;

struct Probe {
  enum Kind {
    kOrdinary,  // An app is likely to bring it.
    kUnusual,   // An app may bring it, such as silence, and it should be accurate.
    kExtreme,   // The model itself may be ill-conditioned there, so only values out of range count.
  };

  std::string name;  // It completes "on ...".
  Kind kind;
  Tensors inputs;  // With the states.
  // The probe is too unlikely to cost a model its single partition, so it gets a remedy only if another probe has
  // already moved nodes to the CPU.
  bool only_extends = false;
};

// The probes come in the order of their kinds. The example is first. Next is a typical call: like the example, unless
// that is a placeholder such as zeros. Empty if the method has no example. A probe may be invalid, as an index out of
// bounds is.
Result<std::vector<Probe>> make_probes(const Tracer& tracer);
// Returns the inputs of the second probe alone. The method must have an example.
Result<Tensors> typical_call(const Tracer& tracer);

// The floats that carry a signal, and so may be louder or quieter than in the example: positions in Probe::inputs.
std::vector<size_t> signal_inputs(const Method& method);
Result<Tensors> with_scaled(Tensors inputs, std::span<const size_t> chosen, double factor);

// Whether an input's example holds only zeros and ones, and it goes into a softmax as a mask or is an integer.
bool is_padding_mask(const Method& method, size_t input);

// Whether a float input's example is all zeros or all ones, which shows little of how the model computes.
bool has_placeholder_example(const Method& method);

// Whether one run takes long enough that probes should be few.
bool is_large(const Graph& graph);

}  // namespace dragonet::ranges
