// Conversions between encodings, and the integer operands of layers.
#include <cmath>

#include "backends/qnn/compile/lowering.h"
#include "backends/qnn/run/narrowing.h"

namespace dragonet::qnn {

Ref convert(Writer& w, const Ref& x, const Encoding& encoding) {
  if (!is_real(x.element) || x.encoding == encoding) return x;
  if (x.constant) return x.encoded(encoding);
  // Conversions take no more axes than this.
  const Ref stored = w.as_stored(x);
  const Ref given = stored.rank() <= kPlainRank ? stored : x.as({x.shape.product() / x.shape.back(), x.shape.back()});
  return w.emit_conversion(!encoding ? "Dequantize" : (x.encoding ? "Convert" : "Quantize"), given, encoding)
      .as(x.shape);
}

std::array<Ref, 2> integer_parameters(Writer& w, const Encoding& input, const Ref& quantized, int axis,
                                      const Ref& bias) {
  // The bias may use half of int32's range, which leaves the other half for the accumulator.
  constexpr double kLargestBias = 1 << 30;
  const QuantizedWeight& weight = *w.quantization()->weight;
  const TensorView real_bias = bias.constant ? bias.constant->view() : TensorView();
  std::vector<float> scales = weight.scales;
  std::vector<float> bias_scales;
  for (int64_t row = 0; row < weight.rows(); ++row) {
    // A channel with a huge bias needs a larger scale than its weights alone would.
    scales[row] = std::max(scales[row], static_cast<float>(std::fabs(real_bias.get(row)) / input.scale / kLargestBias));
    bias_scales.push_back(static_cast<float>(input.scale * scales[row]));
  }
  Ref stored = quantized;
  if (scales != weight.scales) {
    const AxisSplit split(quantized.shape, axis);
    stored = w.tabulate(Element::kInt32, quantized.shape, [&, given = quantized.value().view()](int64_t i) {
      const int64_t row = i / split.inner % split.length;
      return std::round(given.get(i) * weight.scales[row] / scales[row]);
    });
  }
  const Ref quantized_bias = w.tabulate(Element::kInt32, bias.shape,
                                        [&](int64_t row) { return std::round(real_bias.get(row) / bias_scales[row]); });
  return {w.per_channel_constant(stored, Element::kSigned8, axis, scales, weight.bits, weight.multipliers),
          w.per_channel_constant(quantized_bias, Element::kSigned32, 0, bias_scales)};
}

}  // namespace dragonet::qnn
