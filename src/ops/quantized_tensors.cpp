#include "ops/quantized_tensors.h"

#include <limits>

namespace dragonet::ops {

Result<DType> stored_dtype(const Encoding& encoding) {
  if (encoding == Encoding()) return DType::kFloat32;
  DGN_TRY(encoding.validate());
  DGN_REQUIRE(encoding.bits == 8, "a quantized tensor must have 8 bits, not ", encoding.bits);
  return DType::kUInt8;
}

double get_real(const TensorView& tensor, int64_t index, const Encoding& encoding) {
  if (tensor.type.dtype != DType::kUInt8) return tensor.get(index);
  return encoding.real(tensor.as<uint8_t>()[index] ^ kFlippedSignBit);
}

void set_real(const TensorView& tensor, int64_t index, const Encoding& encoding, double value) {
  if (tensor.type.dtype != DType::kUInt8) return tensor.set(index, value);
  tensor.as<uint8_t>()[index] = static_cast<uint8_t>(encoding.quantize(static_cast<float>(value)) ^ kFlippedSignBit);
}

Result<Types> Requantize::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  DGN_LET(const DType from, stored_dtype(input));
  DGN_LET(const DType to, stored_dtype(output));
  DGN_REQUIRE(inputs[0].dtype == from, "the input's encoding needs the dtype ", from);
  return Types{{to, inputs[0].shape}};
}

Status Requantize::evaluate(Views inputs, Views outputs) const {
  for (int64_t i = 0, count = inputs[0].type.elements(); i < count; ++i)
    set_real(outputs[0], i, output, get_real(inputs[0], i, input));
  return {};
}

Result<Types> ScaleChannels::infer(TypeList inputs) const {
  DGN_REQUIRE(inputs.size() >= 3 && inputs[0].rank() == 4,
              "the inputs must be images with 4 axes, a scale and a shift");
  Shape shape = inputs[0].shape;
  shape[3] = 0;
  for (const TensorType& part : inputs.first(inputs.size() - 2)) {
    DGN_REQUIRE(part.dtype == DType::kFloat32 && part.rank() == 4 && part.shape.slice(0, 3) == shape.slice(0, 3),
                "the image's parts must be float32, and may differ only in their channels");
    shape[3] += part.shape[3];
  }
  const TensorType& scale = inputs[inputs.size() - 2];
  const auto has_scales_for = [&](int64_t images) {
    return scale == TensorType{DType::kFloat32, {images, 1, 1, shape[3]}};
  };
  DGN_REQUIRE(
      (has_scales_for(1) || has_scales_for(shape[0])) && inputs.back() == (TensorType{DType::kFloat32, {shape[3]}}),
      "the scale must be float32 [N or 1, 1, 1, C], and the shift float32 [C]");
  DGN_TRY(activation.validate(DType::kFloat32));
  DGN_LET(const DType dtype, stored_dtype(output));
  return Types{{dtype, shape}};
}

Status ScaleChannels::evaluate(Views inputs, Views outputs) const {
  const Shape& shape = outputs[0].shape();
  const TensorView& scale = inputs[inputs.size() - 2];
  int64_t first = 0;
  for (const TensorView& part : inputs.first(inputs.size() - 2)) {
    for (int64_t i = 0, count = part.type.elements(); i < count; ++i) {
      const int64_t pixel = i / part.shape()[3];
      const int64_t channel = first + i % part.shape()[3];
      const int64_t image = pixel / (shape[1] * shape[2]) % scale.shape()[0];
      set_real(outputs[0], pixel * shape[3] + channel, output,
               activation.bind()(part.get(i) * scale.get(image * shape[3] + channel) + inputs.back().get(channel)));
    }
    first += part.shape()[3];
  }
  return {};
}

Result<Types> QuantizedPool::infer(TypeList inputs) const {
  DGN_LET(Types results, pool.infer(inputs));
  DGN_LET(const DType from, stored_dtype(input));
  DGN_LET(results[0].dtype, stored_dtype(output));
  DGN_REQUIRE(input && inputs[0].dtype == from && inputs[0].rank() == 4 && pool.channels_last &&
                  pool.kernel[0] * pool.kernel[1] <= kMostTaps && (pool.pooling != Pooling::kMax || input == output),
              "the input must be a quantized channels-last 2-D image, the window may have at most 65536 pixels, and "
              "max pooling must keep the encoding");
  return results;
}

Status QuantizedPool::evaluate(Views inputs, Views outputs) const {
  const Image image(inputs[0].shape(), true);
  for_each_element(Image(outputs[0].shape(), true), [&](int64_t n, int64_t c, auto point, int64_t at) {
    const auto [taps, divisor] = pool.region(point, image.size);
    double sum = 0;
    double largest = -std::numeric_limits<double>::infinity();
    for_each_tap(taps, [&](const Image::Point& /*tap*/, const Image::Point& position) {
      const double value = get_real(inputs[0], image.offset(n, c, image.pixel(position)), input);
      sum += value;
      largest = std::max(largest, value);
    });
    set_real(outputs[0], at, output, pool.pooling == Pooling::kMax ? largest : sum / divisor);
  });
  return {};
}

void add_quantized_tensors(OpRegistry& registry) {
  registry.add<Requantize>();
  registry.add<ScaleChannels>();
  registry.add<QuantizedPool>();
}

}  // namespace dragonet::ops
