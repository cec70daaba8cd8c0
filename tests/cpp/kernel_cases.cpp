// A new fast kernel needs a generator here, which `any_case` calls.
#include "kernel_cases.h"

#include "ops/binary.h"
#include "ops/cache.h"
#include "ops/conv.h"
#include "ops/fourier.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "ops/pool.h"
#include "ops/quantized_tensors.h"
#include "ops/reduce.h"
#include "ops/resize.h"
#include "ops/strided_attention.h"

namespace dragonet::test {
namespace {

using namespace ops;

Activation any_activation(Random& r) {
  return {r.pick<Unary>({{}, {}, {"relu"}, {"clamp", -1, 2}, {"hardswish"}, {"gelu"}, {"leaky_relu", 0.1}, {"atan"}})};
}

Window any_window(Random& r, int64_t axes) {
  return {r.dims(axes, 1, 3), r.dims(axes, 1, r.pick({1, 1, 2})), r.dims(axes, 0, 3), r.dims(axes, 0, 3)};
}

template <class Layer>
Case with_bias(Random& r, Layer op, const Shape& x, const Shape& weight) {
  op.activation = any_activation(r);
  Case layer{op, {x, weight, {weight[0]}}};
  const auto result = op.infer(Types{{DType::kFloat32, x}, {DType::kFloat32, weight}, {DType::kFloat32, {weight[0]}}});
  if (result.ok() && result->front().validate().ok() && r.one_in(3)) layer.shapes.push_back(result->front().shape);
  return layer;
}

Case with_panels(Random& r, const Op& op, const QuantizedPanels& panels, const Shape& x) {
  Case layer{op, {x, panels.type().shape, panels.channels_type().shape}, false, panels};
  const auto result = op.infer(Types{{DType::kFloat32, x}, panels.type(), panels.channels_type()});
  if (result.ok() && r.one_in(3)) layer.shapes.push_back(result->front().shape);
  return layer;
}

// Results range from about -2 to 2, so some of these encodings clip.
Encoding any_bytes(Random& r) { return Encoding::spanning(r.pick({-2.5, -1.0, 0.0}), r.pick({2.5, 1.0}), 8); }
Encoding bytes_or_floats(Random& r) { return r.one_in(3) ? Encoding() : any_bytes(r); }

// If the input's encoding allows it, the layer may read and write quantized tensors.
template <class Layer>
Case integer_layer(Random& r, Layer op, const QuantizedPanels& panels, const Shape& x) {
  if (op.input.bits != 8 || op.input.is_per_call()) return with_panels(r, op, panels, x);
  op.output = bytes_or_floats(r);
  op.residual = bytes_or_floats(r);
  Case layer = with_panels(r, op, panels, x);
  layer.takes_quantized = !r.one_in(3);
  return layer;
}

template <class Convolution>
Case any_conv(Random& r) {
  const int64_t axes = r.pick({2, 2, 3});
  Convolution op;
  op.window = any_window(r, axes);
  op.groups = r.pick({1, 1, 2, 3});
  op.channels_last = true;
  const int64_t depth = r.pick({1, 3, 17});
  return with_bias(r, op, Shape{r.between(1, 2)} + r.dims(axes, 1, axes == 2 ? 9 : 4) + Shape{depth * op.groups},
                   Shape{r.pick({1, 5, 18, 33}) * op.groups} + r.dims(axes, 1, 3) + Shape{depth});
}

Case square_conv(Random& r, int64_t kernel, int64_t stride, int64_t groups, int64_t inputs, int64_t outputs,
                 int64_t most_pixels) {
  const Conv op{{{stride, stride}, {1, 1}, r.dims(2, 0, kernel / 2), r.dims(2, 0, kernel / 2)}, groups, true};
  return with_bias(r, op, Shape{r.pick({1, 1, 2})} + r.dims(2, kernel, most_pixels) + Shape{inputs},
                   {outputs, kernel, kernel, inputs / groups});
}

// Returns a convolution with enough channels and pixels for Winograd's algorithm, or for skipping taps in the padding.
Case wide_conv(Random& r) {
  const auto kernel = r.pick<Shape>({{3, 3}, {3, 3}, {3, 3}, {1, 3}, {3, 1}, {5, 5}, {1, 7}, {7, 1}, {3, 5}});
  const int64_t dilation = r.pick({1, 1, 1, 2, 5});
  const Window window{
      {1, 1}, {dilation, dilation}, {kernel[0] / 2 * dilation, kernel[1] / 2 * dilation}, r.dims(2, 0, dilation)};
  if (r.one_in(2)) {
    const Shape x = Shape{r.pick({1, 1, 2})} + r.dims(2, 6, r.pick({9, 18})) + Shape{r.pick({36, 51, 51, 131})};
    return with_bias(r, Conv{window, 1, true}, x, Shape{r.pick({41, 48})} + kernel + Shape{x.back()});
  }
  const Shape x = Shape{r.pick({1, 1, 2})} + r.dims(2, 6, 16) + Shape{r.pick({20, 76})};
  const int64_t channels = x.back() - r.pick({3, 12});
  const IntegerConv conv{
      {r.one_in(3) ? Encoding{8} : Encoding::spanning(r.pick({-1, 0}), 1, 8), 8, channels, any_activation(r)},
      kernel,
      window};
  return integer_layer(r, conv, conv.panels(x), x);
}

Case depthwise_conv(Random& r) {
  const int64_t channels = r.between(8, 40);
  Case depthwise = square_conv(r, r.pick({2, 3, 3, 5, 7}), r.pick({1, 1, 2, 3}), channels, channels, channels, 20);
  if (!r.one_in(4)) return depthwise;
  return with_bias(r, Conv{any_window(r, 2), channels, true}, depthwise.shapes[0], depthwise.shapes[1]);
}

Shape broadcastable(Random& r, Shape shape) {
  for (int64_t& size : shape) size = r.one_in(3) ? 1 : size;
  return shape.slice(r.one_in(3) ? r.between(0, shape.size()) : 0, shape.size());
}

// With 150 rows, an expert may get more rows than one matmul takes.
Case any_routed_linear(Random& r) {
  const int64_t experts = r.pick({1, 2, 7});
  const int64_t rows = r.pick({1, 4, 13, 150});
  const auto columns = r.pick<int64_t>({1, 16, 27, 150 / rows});
  if (r.one_in(2)) {
    const int64_t depth = r.between(1, 40);
    return {.op = RoutedLinear{experts},
            .shapes = {{rows, depth}, {experts * columns, depth}, {experts * columns}, {rows}},
            .experts = experts};
  }
  const RoutedBlockLinear op{experts, r.pick({8, 4}), columns};
  const Shape x = {rows, 32 * r.between(1, 2)};
  const QuantizedPanels panels = op.panels(x);
  return {.op = op,
          .shapes = {x, panels.type().shape, panels.channels_type().shape, {rows}},
          .panels = panels,
          .experts = experts};
}

Case any_matmul(Random& r) {
  if (r.one_in(3)) return any_routed_linear(r);
  const Dims sizes = r.dims(3, 1, 40);
  const Shape batch = r.dims(r.between(0, 2), 1, 3);
  if (r.one_in(2)) return with_bias(r, Linear{}, batch + Shape{sizes[0], sizes[1]}, {sizes[2], sizes[1]});
  return {MatMul{},
          {broadcastable(r, batch) + Shape{sizes[0], sizes[1]}, broadcastable(r, batch) + Shape{sizes[1], sizes[2]}}};
}

KeyVisibility any_visibility(Random& r, int64_t slots) {
  if (r.one_in(2)) return {r.pick({0, 0, 1, 7}), false, r.one_in(4)};
  return {r.pick<int64_t>({slots, slots + 1, r.between(1, slots)}), true, r.one_in(4)};
}

Case any_paged_attention(Random& r) {
  const bool is_tiled = r.one_in(2);
  const Shape rows = {1, r.between(1, 2), r.pick({1, 3, 8}), is_tiled ? r.pick({64, 128}) : r.between(1, 20)};
  const Shape cache = {r.between(1, 2), rows[1], is_tiled ? 256 : 32 * r.between(1, 3), rows[3]};
  // Random bytes are about 70 away from the zero point, so this scale keeps the scores near 1.
  CachedAttention op{any_visibility(r, cache[0] * cache[2]), 0.003, r.pick({0.0, 0.0, 2.0})};
  op.key_layout = is_tiled ? CacheLayout::kKeyTiles : CacheLayout::kPages;
  op.value_layout = is_tiled && r.one_in(2) ? CacheLayout::kValueTiles : CacheLayout::kPages;
  op.value_step = 0.02;
  return {.op = op,
          .shapes = {{1, rows[1] * r.between(1, 3), rows[2], rows[3]}, rows, rows, cache, cache, {}},
          .cache = DType::kUInt8};
}

Case any_cached_attention(Random& r) {
  if (r.one_in(3)) return any_paged_attention(r);
  const Shape rows = {r.between(1, 2), r.between(1, 2), r.pick({1, 1, 3, 8, 27}),
                      r.pick<int64_t>({r.between(1, 20), 64})};
  const Shape cache = {rows[0], rows[1], r.pick<int64_t>({r.between(1, 40), rows[2] <= 8 ? 600 : 70}), rows[3]};
  const CachedAttention op{any_visibility(r, cache[2]), 0.3, r.pick({0.0, 0.0, 2.0})};
  Case attention{op, {{rows[0], rows[1] * r.between(1, 5), rows[2], rows[3]}, rows, rows, cache, cache, {}}};
  attention.cache = r.pick({DType::kFloat32, DType::kFloat16, DType::kInt8});
  if (attention.cache == DType::kInt8) attention.shapes.resize(8, cache.slice(0, 3) + Shape{1});
  const Shape q = attention.shapes[0];
  if (attention.cache == DType::kInt8 || r.one_in(3)) return attention;
  if (r.one_in(2))
    return {.op = CrossAttention{0.3, op.softcap}, .shapes = {q, cache, cache, {}}, .cache = attention.cache};
  attention.shapes.push_back(q.slice(0, 3) + Shape{cache[2] + q[2]});
  return attention;
}

Case any_attention(Random& r) {
  if (r.one_in(2)) return any_cached_attention(r);
  const Dims n = r.dims(4, 1, 24);
  const Dims heads = r.dims(3, 1, 2);
  Case attention{Attention{0.3, r.one_in(2)},
                 {{heads[0], heads[1] * heads[2], n[0], n[1]},
                  {heads[0], heads[1], n[2], n[1]},
                  {heads[0], heads[1], n[2], n[3]}}};
  if (r.one_in(2)) attention.shapes.push_back(broadcastable(r, {heads[0], heads[1] * heads[2], n[0], n[2]}));
  if (r.one_in(2)) return attention;
  // In the strided form, each token's heads are some columns of a longer row.
  StridedAttention op{*attention.op.as<Attention>()};
  op.tokens_first = r.one_in(2);
  Shape* holder = attention.shapes.data();
  for (StridedAttention::Heads* own : {&op.queries, &op.keys, &op.values}) {
    const Shape shape = *holder;
    const int64_t offset = r.between(0, 9);
    const int64_t width = offset + shape[1] * shape[3];
    *own = {shape, {shape[2] * width, shape[3], width}, offset};
    *holder++ = {shape[0], shape[2], width};
  }
  attention.op = op;
  return attention;
}

Case any_elementwise(Random& r) {
  const auto names = OpRegistry::instance().names();
  const Op op = must(OpRegistry::instance().make(names[r.between(0, std::ssize(names) - 1)], Tree::Map{}));
  const Shape shape = r.dims(r.between(0, 2), 1, 5) + r.dims(1, 1, 40);
  if (const auto* unary = op.as<Unary>()) return {Unary{unary->function, 0.5, 1.5}, {shape}, true};
  if (r.one_in(10)) return {Where{}, {broadcastable(r, shape), broadcastable(r, shape), broadcastable(r, shape)}, true};
  const auto* binary = op.as<Binary>();
  const std::string function = binary != nullptr ? binary->function : r.pick({"add", "sub", "mul", "div"});
  return {Binary{function, function == "add" ? any_activation(r) : Activation()},
          {broadcastable(r, shape), broadcastable(r, shape)},
          true};
}

Case any_image_op(Random& r) {
  const Shape image = Shape{r.between(1, 2)} + r.dims(2, 1, 12) + r.dims(1, 1, 35);
  const Pooling pooling = r.pick({Pooling::kAverage, Pooling::kMax});
  if (r.one_in(3)) return {AdaptivePool{pooling, r.dims(2, 1, 5), true}, {image}};
  if (r.one_in(2)) {
    const Window window{r.dims(2, 1, 3), r.dims(2, 1, pooling == Pooling::kMax ? 2 : 1), r.dims(2, 0, 1),
                        r.dims(2, 0, 1)};
    return {Pool{pooling, r.dims(2, 2, 4), window, r.one_in(2), r.one_in(2), r.pick({0, 0, 3}), true}, {image}, true};
  }
  const auto mode = static_cast<Interpolation>(r.between(0, 3));
  return {Resize{r.dims(2, 1, 15), mode, mode >= Interpolation::kLinear && r.one_in(2), {}, true}, {image}};
}

Case any_axis_op(Random& r) {
  const Shape shape = r.dims(r.between(1, 4), 1, r.pick({4, 12})) + r.dims(1, 1, 37);
  const int64_t axis = r.between(0, shape.size() - 1);
  Dims order = Dims::iota(shape.size());
  std::rotate(order.begin() + r.between(0, axis), order.begin() + axis, order.end());
  switch (r.between(0, 5)) {
    case 0:
      return {Reduce{r.pick({"sum", "mean", "amax"}), Dims::iota(shape.size()).slice(r.between(0, axis), axis + 1)},
              {shape},
              true};
    case 1: return {Softmax{r.one_in(2), shape.size() - 1}, {shape}};
    case 2: return {LayerNorm{r.one_in(2)}, {shape, {shape.back()}, {shape.back()}}};
    case 3: return {Transpose{order}, {shape}};
    case 4: return {Slice{axis, shape[axis] / 3, r.between(1, shape[axis])}, {shape}};
    default: return {Concat{axis}, {shape, shape, shape}};
  }
}

Case any_integer_op(Random& r) {
  const int64_t bits = r.pick({8, 8, 16});
  // Inputs range from -2 to 2, so this encoding sometimes clips.
  const Encoding fixed = Encoding::spanning(r.pick({-2.5, -1.0, 0.0}), r.pick({2.5, 1.0}), bits);
  if (r.one_in(4)) return {FakeQuantize{fixed}, {r.dims(2, 1, 40)}, true};
  const int64_t groups = r.pick({1, 1, 2, 3});
  const IntegerLinear linear{r.one_in(3) ? Encoding{bits} : fixed, r.pick({8, 4}), r.pick({1, 5, 16, 27, 70}) * groups,
                             any_activation(r)};
  if (r.one_in(5)) {
    const BlockLinear blocks{{{8}, linear.weight_bits, linear.channels, linear.activation}};
    const Shape x = {r.pick({1, 6, 67}), 32 * r.between(1, 3)};
    return with_panels(r, blocks, blocks.panels(x), x);
  }
  const int64_t axes = r.pick({2, 2, 3});
  const IntegerConv conv{linear, r.dims(axes, 1, 3), any_window(r, axes), groups};
  const bool is_conv = r.one_in(2);
  const Shape x =
      is_conv ? Shape{r.between(1, 2)} + r.dims(axes, 1, axes == 2 ? 9 : 3) + Shape{r.pick({1, 3, 17, 20}) * groups}
              : Shape{r.pick({1, 5, 13, 101}), r.between(1, 100)};
  return is_conv ? integer_layer(r, conv, conv.panels(x), x) : integer_layer(r, linear, linear.panels(x), x);
}

Case any_integer_depthwise(Random& r) {
  const Shape x = {r.between(1, 2), r.between(1, 9), r.pick<int64_t>({r.between(1, 12), 70}),
                   r.pick({8, 16, 27, 64, 83})};
  Window window = any_window(r, 2);
  window.stride[1] = r.between(1, 2);
  const IntegerDepthwise op{{any_bytes(r), 8, x[3], any_activation(r), bytes_or_floats(r), bytes_or_floats(r)},
                            r.one_in(2) ? Shape{3, 3} : r.dims(2, 1, 7),
                            window};
  Case layer{.op = op,
             .shapes = {x, op.panels().type().shape, op.panels().channels_type().shape},
             .panels = op.panels(),
             .takes_quantized = true};
  const auto result = op.infer(Types{{DType::kUInt8, x}, op.panels().type(), op.panels().channels_type()});
  if (result.ok() && r.one_in(3)) layer.shapes.push_back(result->front().shape);
  return layer;
}

Case any_quantized_tensor_op(Random& r) {
  const Shape image = Shape{r.between(1, 2)} + r.dims(2, 1, 9) + r.dims(1, 1, 140);
  switch (r.between(0, 3)) {
    case 0: {
      const Requantize op{bytes_or_floats(r), bytes_or_floats(r)};
      return {.op = op, .shapes = {image.slice(r.between(0, 4), 4)}, .takes_quantized = static_cast<bool>(op.input)};
    }
    case 1: {
      const Shape second = image.slice(0, 3) + r.dims(1, 1, 20);
      const int64_t channels = image[3] + second[3];
      const Shape scale = {r.pick<int64_t>({1, image[0]}), 1, 1, channels};
      const ScaleChannels op{any_activation(r), bytes_or_floats(r)};
      if (r.one_in(2)) return {op, {image, second, scale, {channels}}};
      return {op, {image.slice(0, 3) + Shape{channels}, scale, {channels}}};
    }
    case 2: {
      const Window window{r.dims(2, 1, 3), {1, 1}, r.dims(2, 0, 1), r.dims(2, 0, 1)};
      const Pool pool{
          r.pick({Pooling::kAverage, Pooling::kMax}), r.dims(2, 2, 4), window, r.one_in(2), r.one_in(2), 0, true};
      const Encoding input = any_bytes(r);
      return {.op = QuantizedPool{pool, input, pool.pooling == Pooling::kMax ? input : bytes_or_floats(r)},
              .shapes = {image},
              .takes_quantized = true};
    }
    default: return any_integer_depthwise(r);
  }
}

Case large(Case given) {
  given.is_large = true;
  return given;
}

}  // namespace

Case any_transform(Random& r) {
  const Dft dft{r.between(1, 70), r.one_in(2), r.one_in(2), r.between(1, 2)};
  if (r.one_in(3)) return {Stft{r.between(1, 20), 1}, {{r.between(1, 3), dft.length + r.between(0, 90)}, {dft.length}}};
  return {Fft{1, dft}, {{r.between(1, 9), dft.size_in(), r.pick({1, 1, 3, 17})}}};
}

Case any_case(Random& r) {
  switch (r.between(-2, 15)) {
    case -2: return any_quantized_tensor_op(r);
    case -1: return any_integer_op(r);
    case 0: return any_conv<Conv>(r);
    case 1: return any_conv<ConvTranspose>(r);
    case 2: return large(wide_conv(r));
    case 3: return square_conv(r, 1, 1, 1, r.between(1, 70), r.between(1, 150), 14);
    case 4: return depthwise_conv(r);
    case 5: return any_matmul(r);
    case 6: return any_attention(r);
    case 7:
    case 8: return any_image_op(r);
    case 9:
    case 10:
    case 11: return any_axis_op(r);
    default: return any_elementwise(r);
  }
}

}  // namespace dragonet::test
