// Precision is what the user or the compiler asks of a node. Quantization is the annotation that results from it, with
// the actual scales and quantized weights.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/encoding.h"
#include "base/tensor.h"

namespace dragonet {

// The number format of activations, from the coarsest to the finest.
enum class Activations { kInt8, kInt16, kFp16, kFp32 };

struct Precision {
  Activations activations = Activations::kFp32;
  int64_t weight_bits = 0;  // 4 or 8 with integer activations, and otherwise 0.
  bool blocks = false;      // 4-bit weights have a scale for each block of 32, where the layer allows it.
  bool hybrid = false;      // The GPU computes in fp16 and accumulates in fp32.

  // Accepts any name of a precision, such as "w8a16", in upper or lower case.
  static Result<Precision> parse(std::string_view name);
  std::string_view name() const;
  bool is_integer() const { return activations <= Activations::kInt16; }
  int64_t activation_bits() const { return activations == Activations::kInt8 ? 8 : 16; }

  bool operator==(const Precision&) const = default;
};

// A symmetrically quantized weight, with one row for each output channel. A real weight is its quantized value times
// its block's multiplier times its row's scale.
struct QuantizedWeight {
  static constexpr int64_t kBlock = 32;

  int64_t bits = 8;
  Tensor values;  // int8, in the weight's channels-last shape.
  std::vector<float> scales;
  std::vector<uint8_t> multipliers;  // From 1 to 16, for each block of each row; empty without blocks.
  std::vector<float> bias_shifts;    // Bias correction: added to the bias, these cancel each row's mean error.

  int64_t rows() const { return values.type.shape[0]; }
  // Returns the length of a row, which is the reduction dimension K.
  int64_t depth() const { return values.type.elements() / rows(); }
  int multiplier(int64_t index) const { return multipliers.empty() ? 1 : multipliers[index / kBlock]; }
  // Returns the dequantized weight.
  Result<Tensor> real() const;
  // Returns `bias` plus `bias_shifts`.
  Result<Tensor> shifted(const Tensor& bias) const;
  QuantizedWeight first_rows(int64_t count) const;
};

// An annotation that says how one node quantizes its operands, weight and result. The graph's values stay floats. A
// backend stores each value in its producer's encoding, and converts it for a reader that wants another encoding.
struct Quantization {
  std::vector<Encoding> inputs;  // An operand whose encoding is empty or missing is not quantized.
  Encoding output;
  std::shared_ptr<const QuantizedWeight> weight;
  bool half = false;  // Replaces the fields above: a CPU node stores any weight in fp16, and may compute in fp16.
  // On the CPU, a linear layer quantizes each block of 32 inputs with its own scale, so that an outlier spoils only one
  // block. An embedding table is stored in the layout of such a layer's weight, so that tied weights are stored once.
  bool in_blocks = false;

  Encoding input(size_t index) const { return index < inputs.size() ? inputs[index] : Encoding(); }
  // Returns "int8", "w4a16" and so on, or "int16" for a 16-bit node without weights.
  std::string name() const;

  bool operator==(const Quantization&) const = default;
};

}  // namespace dragonet
