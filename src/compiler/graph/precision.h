// The precision that is asked of a node, and the roundings that it then makes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/encoding.h"
#include "base/tensor.h"

namespace dragonet {

// Coarsest first.
enum class Activations { kInt8, kInt16, kFp16, kFp32 };

struct Precision {
  Activations activations = Activations::kFp32;
  int64_t weight_bits = 0;  // 4 or 8 with integer activations, and otherwise 0.
  bool blocks = false;      // 4-bit weights have a scale for each block, where a layer allows it.
  bool hybrid = false;      // The GPU's fp16 with sums in fp32.

  // By any of its names, in either case.
  static Result<Precision> parse(std::string_view name);
  std::string_view name() const;
  bool is_integer() const { return activations <= Activations::kInt16; }
  int64_t activation_bits() const { return activations == Activations::kInt8 ? 8 : 16; }

  bool operator==(const Precision&) const = default;
};

// A row for each output channel: code * multiplier * scale.
struct QuantizedWeight {
  static constexpr int64_t kBlock = 32;

  int64_t bits = 8;
  Tensor values;  // int8, in the weight's channels-last shape.
  std::vector<float> scales;
  std::vector<uint8_t> multipliers;  // From 1 to 16, for each block of each row; empty without blocks.
  std::vector<float> bias_shifts;    // To be added to the bias: they take back the mean of the rounding error.

  int64_t rows() const { return values.type.shape[0]; }
  int64_t depth() const { return values.type.elements() / rows(); }
  int multiplier(int64_t index) const { return multipliers.empty() ? 1 : multipliers[index / kBlock]; }
  Result<Tensor> real() const;
  Result<Tensor> shifted(const Tensor& bias) const;
  QuantizedWeight first_rows(int64_t count) const;
};

// The graph's values stay floats; this says how one node rounds them. A backend stores each value as the node that
// makes it rounds it, and converts it for a node that reads it otherwise.
struct Quantization {
  std::vector<Encoding> inputs;  // An operand with an empty one, or with none, is read as it is.
  Encoding output;
  std::shared_ptr<const QuantizedWeight> weight;
  bool half = false;  // In place of all that: a node of the CPU's has any weight in fp16, and may compute in it.
  // A linear of the CPU's rounds each 32 of its inputs apart, so that an outlier spoils only its own block. A table is
  // stored as such a layer's weight is, so that the two can share it.
  bool in_blocks = false;

  Encoding input(size_t index) const { return index < inputs.size() ? inputs[index] : Encoding(); }
  // "int8", "w4a16" and so on; "int16" for 16 bits without weights.
  std::string name() const;

  bool operator==(const Quantization&) const = default;
};

}  // namespace dragonet
