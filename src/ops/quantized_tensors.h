// The 8-bit quantized tensors that the CPU keeps between integer layers, and the operators that run between such
// layers.
#pragma once

#include "base/encoding.h"
#include "ops/pool.h"
#include "ops/unary.h"

namespace dragonet::ops {

// A quantized tensor has the dtype uint8, and never leaves its partition. So its bytes are stored as the processor's
// dot product instruction takes them. On Arm they are signed, which flips this bit.
#if defined(__aarch64__)
inline constexpr uint8_t kFlippedSignBit = 0x80;
#else
inline constexpr uint8_t kFlippedSignBit = 0;
#endif

// An operator has an Encoding for each tensor that may be quantized. An empty encoding means that the tensor holds
// fp32.
Result<DType> stored_dtype(const Encoding& encoding);
double get_real(const TensorView& tensor, int64_t index, const Encoding& encoding);
void set_real(const TensorView& tensor, int64_t index, const Encoding& encoding, double value);

// Quantizes, dequantizes, or converts between two encodings.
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

// Computes activation(x * scale + shift) on a channels-last image, as in BatchNorm or squeeze-and-excitation.
// Inputs: fp32 x [N, H, W, C], given as one or more parts of its channels; the scale [N or 1, 1, 1, C]; and the shift
// [C].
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

// Pools a quantized, channels-last 2-D image. Max pooling keeps the input's encoding.
struct QuantizedPool {
  // The sum of this many bytes is under 2^24, so it is exact in both int32 and fp32.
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

void add_quantized_tensors(OpRegistry& registry);

}  // namespace dragonet::ops
