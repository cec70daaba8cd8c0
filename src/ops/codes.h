// Tensors of 8-bit codes, which the CPU keeps between integer layers, and the operators that lie between such layers.
#pragma once

#include "base/encoding.h"
#include "ops/pool.h"
#include "ops/unary.h"

namespace dragonet::ops {

// A tensor of codes has the dtype uint8, and never leaves its partition. So its bytes are as the processor's dot
// product takes them: on Arm they are signed, which flips this bit.
#if defined(__aarch64__)
inline constexpr uint8_t kFlippedSignBit = 0x80;
#else
inline constexpr uint8_t kFlippedSignBit = 0;
#endif

// An operator that may read or write codes has an encoding for each such tensor, which is empty if that holds floats.
Result<DType> stored_dtype(const Encoding& encoding);
double get_real(const TensorView& tensor, int64_t index, const Encoding& encoding);
void set_real(const TensorView& tensor, int64_t index, const Encoding& encoding, double value);

// Converts between floats and codes, or between two encodings.
struct Requantize {
  Encoding input, output;

  static constexpr std::string_view name() { return "recode"; }
  void fields(auto& field) {
    field("input", input);
    field("output", output);
  }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
};

// activation(x * scale + shift) for a channels-last image, as a BatchNorm or squeeze-and-excitation has it. Inputs: the
// floats of x [N, H, W, C] in one or more parts of its channels, the scale [N or 1, 1, 1, C], and the shift [C].
struct ScaleChannels {
  Activation activation;
  Encoding output;

  static constexpr std::string_view name() { return "scale_channels"; }
  void fields(auto& field) {
    field("activation", activation);
    field("output", output);
  }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
};

inline std::span<const std::string_view> names_of(Pooling /*tag*/) {
  static constexpr std::array<std::string_view, 2> kNames = {"average", "max"};
  return kNames;
}

// Pools the codes of a flat, channels-last image. The largest codes keep their encoding.
struct QuantizedPool {
  // So many codes add up within 32 bits, and exactly in a float.
  static constexpr int64_t kMostTaps = 1 << 16;

  Pool pool;
  Encoding input, output;

  static constexpr std::string_view name() { return "code_pool"; }
  void fields(auto& field) {
    field("pooling", pool.pooling);
    pool.fields(field);
    field("input", input);
    field("output", output);
  }
  double work(TypeList inputs, TypeList outputs) const { return pool.work(inputs, outputs); }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
};

void add_codes(OpRegistry& registry);

}  // namespace dragonet::ops
