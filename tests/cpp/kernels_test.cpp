// Holds every fast kernel, on every instruction set, against the reference kernels.
#include "backends/cpu/kernels/kernel.h"
#include "ops/binary.h"
#include "ops/cache.h"
#include "ops/codes.h"
#include "ops/conv.h"
#include "ops/fourier.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "ops/pool.h"
#include "ops/quantized.h"
#include "ops/reduce.h"
#include "ops/resize.h"
#include "ops/strided_attention.h"
#include "support.h"

namespace dragonet::test {
namespace {

using namespace ops;

struct Case {
  Op op;
  std::vector<Shape> shapes;
  bool has_special_values = false;
  std::optional<QuantizedPanels> panels;
  DType cache = DType::kFloat32;
  bool is_large = false;
  int64_t experts = 0;           // If not 0, the last input chooses among so many.
  bool takes_quantized = false;  // As its first input.
};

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

// Results go from about -2 to 2, so some of these clip.
Encoding any_bytes(Random& r) { return Encoding::spanning(r.pick({-2.5, -1.0, 0.0}), r.pick({2.5, 1.0}), 8); }
Encoding bytes_or_floats(Random& r) { return r.one_in(3) ? Encoding() : any_bytes(r); }

// Where its encoding allows, a layer takes and gives codes.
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

// With enough channels and pixels for Winograd's algorithm, or for leaving out the taps in the padding.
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

// With 150 rows, an expert may have more than one product takes.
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

Case any_product(Random& r) {
  if (r.one_in(3)) return any_routed_linear(r);
  const Dims sizes = r.dims(3, 1, 40);
  const Shape batch = r.dims(r.between(0, 2), 1, 3);
  if (r.one_in(2)) return with_bias(r, Linear{}, batch + Shape{sizes[0], sizes[1]}, {sizes[2], sizes[1]});
  return {MatMul{},
          {broadcastable(r, batch) + Shape{sizes[0], sizes[1]}, broadcastable(r, batch) + Shape{sizes[1], sizes[2]}}};
}

Sight any_sight(Random& r, int64_t slots) {
  if (r.one_in(2)) return {r.pick({0, 0, 1, 7}), false, r.one_in(4)};
  return {r.pick<int64_t>({slots, slots + 1, r.between(1, slots)}), true, r.one_in(4)};
}

Case any_paged_attention(Random& r) {
  const bool is_tiled = r.one_in(2);
  const Shape rows = {1, r.between(1, 2), r.pick({1, 3, 8}), is_tiled ? r.pick({64, 128}) : r.between(1, 20)};
  const Shape cache = {r.between(1, 2), rows[1], is_tiled ? 256 : 32 * r.between(1, 3), rows[3]};
  // Random codes are about 70 steps from zero, so this scale keeps the scores near 1.
  CachedAttention op{any_sight(r, cache[0] * cache[2]), 0.003, r.pick({0.0, 0.0, 2.0})};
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
  const CachedAttention op{any_sight(r, cache[2]), 0.3, r.pick({0.0, 0.0, 2.0})};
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
  // Each token's heads are then some columns of a longer row.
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
  // Inputs go from -2 to 2, so some of these clip.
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

Case any_code_op(Random& r) {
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

// Any bytes are weights, the extremes included, bar those of the padding.
void fill_panels(Random& r, const QuantizedPanels& layout, const TensorView& panels, const TensorView& channels,
                 const IntegerDepthwise* depthwise) {
  auto* bytes = panels.as<int8_t>();
  for (int64_t i = 0; i < panels.type.elements(); ++i)
    bytes[i] = static_cast<int8_t>(r.pick<int64_t>({-128, 127, r.between(-128, 127)}));
  for (int64_t channel = 0; channel < layout.groups * layout.columns; ++channel) {
    float total = 0;
    for (int64_t k = 0; k < layout.padded_depth(); ++k) {
      const QuantizedPanels::Place at = layout.place(channel, k);
      if (layout.bits == 4 && k % QuantizedPanels::kBlockDepth == 0)
        bytes[at.multiplier] = static_cast<int8_t>(r.between(1, 16));
      const bool is_spare_row =
          depthwise != nullptr && k / 4 / depthwise->kernel[1] * 4 + k % 4 >= depthwise->kernel[0];
      if (k >= layout.depth || is_spare_row)
        bytes[at.byte] =
            static_cast<int8_t>(layout.bits == 8 ? 0 : (bytes[at.byte] & ~(15 << at.shift)) | (8 << at.shift));
      total += static_cast<float>(layout.weight(bytes, channel, k));
    }
    float* own =
        channels.as<float>() + channel / layout.columns * 3 * layout.padded_columns() + channel % layout.columns;
    own[0] /= 200 * std::sqrt(static_cast<float>(layout.depth));
    own[2 * layout.padded_columns()] = total;
  }
}

Case any_transform(Random& r) {
  const Dft dft{r.between(1, 70), r.one_in(2), r.one_in(2), r.between(1, 2)};
  if (r.one_in(3)) return {Stft{r.between(1, 20), 1}, {{r.between(1, 3), dft.length + r.between(0, 90)}, {dft.length}}};
  return {Fft{1, dft}, {{r.between(1, 9), dft.size_in(), r.pick({1, 1, 3, 17})}}};
}

Case large(Case given) {
  given.is_large = true;
  return given;
}

Case any_case(Random& r) {
  switch (r.between(-2, 15)) {
    case -2: return any_code_op(r);
    case -1: return any_integer_op(r);
    case 0: return any_conv<Conv>(r);
    case 1: return any_conv<ConvTranspose>(r);
    case 2: return large(wide_conv(r));
    case 3: return square_conv(r, 1, 1, 1, r.between(1, 70), r.between(1, 150), 14);
    case 4: return depthwise_conv(r);
    case 5: return any_product(r);
    case 6: return any_attention(r);
    case 7:
    case 8: return any_image_op(r);
    case 9:
    case 10:
    case 11: return any_axis_op(r);
    default: return any_elementwise(r);
  }
}

// Tensors of their exact size, so that AddressSanitizer sees any step past an end.
class Trial {
 public:
  explicit Trial(Case given) : case_(std::move(given)), op_(case_.op) {
    for (const Shape& shape : case_.shapes) types_.push_back({DType::kFloat32, shape});
    if (op_.as<Where>() != nullptr) types_[0].dtype = DType::kBool;
    if (op_.as<CachedAttention>() != nullptr) {
      types_[CachedAttention::kKeyCache].dtype = types_[CachedAttention::kValueCache].dtype = case_.cache;
      types_[CachedAttention::kPosition].dtype = DType::kInt64;
      if (case_.cache == DType::kUInt8)
        types_[CachedAttention::kKeys].dtype = types_[CachedAttention::kValues].dtype = case_.cache;
    }
    if (op_.as<CrossAttention>() != nullptr) {
      types_[CrossAttention::kKeyCache].dtype = types_[CrossAttention::kValueCache].dtype = case_.cache;
      types_[CrossAttention::kRows].dtype = DType::kInt64;
    }
    if (case_.panels) types_[kWeight].dtype = DType::kInt8;
    if (case_.takes_quantized) types_[0].dtype = DType::kUInt8;
    if (const IntegerLinear* layer = as_integer_layer(op_);
        layer != nullptr && layer->residual && types_.size() > kResidual)
      types_[kResidual].dtype = DType::kUInt8;
    if (case_.experts > 0) types_[kChoices].dtype = DType::kInt64;
  }

  bool is_valid() const {
    const auto results = op_.infer(types_);
    return results.ok() && results->front().elements() > 0;
  }

  // Returns false if the maker does not take the case.
  bool check(const cpu::KernelMaker& maker, const cpu::Isa& isa, Random& r) {
    const Types results = must(op_.infer(types_));
    const cpu::WeightLayout layout = cpu::WeightLayout::of(op_, types_);
    const int threads = r.pick({1, 2, 3});
    float* packed =
        layout.packing != cpu::Packing::kNone && !r.one_in(4) ? allocate(layout.packed_type()).as<float>() : nullptr;
    for (const TensorType& type : types_) inputs_.push_back(allocate(type));
    // In a workspace, something follows a layer's codes.
    if (case_.takes_quantized && case_.panels)
      inputs_[0].data = allocate({DType::kUInt8, {types_[0].bytes() + kAlignment}}).data;
    const cpu::HalfUse use = maker.name.starts_with("half") ? any_half_use(r) : cpu::HalfUse();
    const bool in_half = use.computes && packed != nullptr && layout.packing == cpu::Packing::kPanels;
    const TensorView halves = in_half ? allocate(layout.half_type()) : TensorView();
    const bool may_be_joined = types_.size() <= kResidual && results[0].rank() > 0;
    const int64_t stride = may_be_joined && r.one_in(2) ? results[0].shape.back() + r.between(1, 20) : 0;
    const auto prepare = [&] {
      cpu::WeightCache cache;
      const void* weight = case_.panels ? static_cast<void*>(inputs_[kWeight].data) : packed;
      return must(maker.prepare(
          {op_, types_, results, weight, isa, Threads(threads), cache, MemoryBudget(), halves.data, 1, stride, use}));
    };
    if (!prepare()) return false;
    fill_inputs(r);
    if (const auto* attention = op_.as<CachedAttention>()) {
      const int64_t last = attention->last_position(attention->slots_of(types_[CachedAttention::kKeyCache].shape));
      inputs_[CachedAttention::kPosition].set_integer(0, r.between(-2, last + 2));
    }
    if (op_.as<CrossAttention>() != nullptr)
      inputs_[CrossAttention::kRows].set_integer(0, r.between(-2, types_[CrossAttention::kKeyCache].shape[2] + 2));
    for (int64_t i = 0; case_.experts > 0 && i < types_[kChoices].elements(); ++i)
      inputs_[kChoices].set_integer(i, r.between(0, case_.experts - 1));
    const bool has_outlier = op_.as<Conv>() != nullptr && !use.reads(0) && r.one_in(2);
    if (has_outlier) inputs_[0].set(r.between(0, types_[0].elements() - 1), kOutlier);
    if (case_.panels) fill_panels(r, *case_.panels, inputs_[1], inputs_[2], op_.as<IntegerDepthwise>());
    if (packed != nullptr) layout.pack(isa, inputs_[kWeight].as<float>(), packed);
    for (int64_t i = 0; in_half && i < halves.type.elements(); ++i) halves.set(i, packed[i]);
    const cpu::Kernel kernel = prepare();
    if (!kernel) return false;
    const TensorView expected = allocate(results[0]);
    TensorType whole = results[0];
    if (stride != 0 && kernel.honours_stride) whole.shape.back() = stride;
    const TensorView actual{results[0], allocate(whole).data};
    must(op_.evaluate(inputs_, {&expected, 1}));
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (use.reads(i)) reinterpret(inputs_[i], DType::kFloat32, DType::kFloat16);
    }
    // Scratch memory is aligned, as a workspace is.
    const Buffer scratch = must(MemoryBudget().allocate(kernel.scratch_bytes));
    std::fill_n(scratch.data(), scratch.size(), std::byte{0xff});
    const cpu::KernelCall call{inputs_, {&actual, 1}, scratch.data()};
    if (kernel.rows.run != nullptr && r.one_in(2)) {
      const int64_t rows = actual.shape()[0] * actual.shape()[1];
      if (kernel.rows.start != nullptr) kernel.rows.start(call);
      for (int64_t row = 0; row < rows; row += 3) kernel.rows.run(call, row, std::min(row + 3, rows), threads - 1);
    } else {
      kernel.run(call);
    }
    if (kernel.verdict != nullptr) {
      EXPECT_EQ(kernel.verdict(call).ok(), !has_outlier) << op_.name() << "(" << join(types_) << ")";
      if (has_outlier) return true;
    }
    if (use.result) reinterpret(actual, DType::kFloat16, DType::kFloat32);
    if (whole != results[0]) close_gaps(actual, stride);
    if (actual.type.dtype == DType::kUInt8) forgive_near_ties(expected, actual);
    if (has_outlier) clear_large_results(expected, actual);
    // The errors of 64 sums in fp16 add up to about 8 * 2^-11, of values that an activation may then cut to a quarter.
    EXPECT_TRUE(use.computes ? is_close(expected, actual, 8 * 4 * 0x1p-11) : is_close(expected, actual))
        << cat(op_.name(), "(", join(types_), ") on ", isa.name, " with ", threads, " threads");
    return true;
  }

 private:
  static constexpr double kOutlier = -1e30;

  cpu::HalfUse any_half_use(Random& r) const {
    if (op_.as<Transpose>() != nullptr || op_.as<Slice>() != nullptr) return {true, 1, true};
    const int64_t possible = op_.name().ends_with("attention") ? 7 : 1 | (1 << kResidual);
    return {true, r.one_in(2) ? possible : r.between(0, 15) & possible, !r.one_in(3)};
  }

  // Converts a tensor's numbers where they lie, as a slot holds them between two steps in fp16.
  void reinterpret(const TensorView& slot, DType from, DType to) {
    const TensorView copy = allocate({from, slot.shape()});
    std::copy_n(slot.data, copy.type.bytes(), copy.data);
    convert(copy, {{to, slot.shape()}, slot.data});
  }

  // The columns between the result's rows are another step's, and must be as they were.
  static void close_gaps(const TensorView& result, int64_t stride) {
    const int64_t row_bytes = result.shape().back() * size_of(result.type.dtype);
    const int64_t stride_bytes = stride * size_of(result.type.dtype);
    for (int64_t row = 0; row < result.type.bytes() / row_bytes; ++row) {
      const std::byte* own = result.data + row * stride_bytes;
      EXPECT_EQ(std::count(own + row_bytes, own + stride_bytes, std::byte{0xff}), stride_bytes - row_bytes);
      std::memmove(result.data + row * row_bytes, own, row_bytes);
    }
  }

  // A number within fp32's error of the middle between two codes may take either. An average of codes often lies there.
  void forgive_near_ties(const TensorView& expected, const TensorView& actual) const {
    int64_t ties = 0;
    for (int64_t i = 0; i < expected.type.elements(); ++i) {
      if (std::abs((expected.as<uint8_t>()[i] ^ kFlippedSignBit) - (actual.as<uint8_t>()[i] ^ kFlippedSignBit)) != 1)
        continue;
      actual.as<uint8_t>()[i] = expected.as<uint8_t>()[i];
      ++ties;
    }
    const bool has_exact_ties = op_.as<QuantizedPool>() != nullptr || op_.as<Requantize>() != nullptr;
    EXPECT_LE(ties, 2 + expected.type.elements() / (has_exact_ties ? 3 : 200)) << op_.name();
  }

  // The others are then judged on their own scale, which shows an outlier that spreads beyond its window.
  static void clear_large_results(const TensorView& expected, const TensorView& actual) {
    for (int64_t i = 0; i < expected.type.elements(); ++i) {
      if (std::fabs(expected.get(i)) < 1e6) continue;
      EXPECT_NEAR(actual.get(i) / expected.get(i), 1, 0.5);
      expected.set(i, 0);
      actual.set(i, 0);
    }
  }

  // Filled with NaN, which shows wherever a kernel reads what it has not written.
  TensorView allocate(const TensorType& type) {
    return {type, memory_.emplace_back(type.bytes(), std::byte{0xff}).data()};
  }

  void fill_inputs(Random& r) {
    for (const TensorView& view : inputs_) {
      const TensorType& type = view.type;
      // As in a real layer, sums are about as large as inputs, and so as the bounds of an activation.
      const bool is_filter = op_.name().starts_with("conv") && &view == &inputs_[kWeight];
      const double scale =
          is_filter ? std::sqrt(static_cast<double>(type.shape[0]) / static_cast<double>(type.elements())) : 1;
      const Tensor values = r.tensor(type.shape);
      for (int64_t i = 0; i < type.elements(); ++i) {
        const double value = values.view().as<float>()[i] * scale;
        const bool is_code = type.dtype == DType::kUInt8;
        view.set(i, is_float(type.dtype) ? value
                    : is_code            ? static_cast<double>(r.between(0, 255))
                                         : std::trunc(value));
      }
      if (case_.has_special_values && r.one_in(2))
        view.set(r.between(0, type.elements() - 1), r.pick<double>({NAN, INFINITY, -INFINITY, 0}));
    }
  }

  Case case_;
  Op op_;
  Types types_;
  std::vector<TensorView> inputs_;
  std::vector<std::vector<std::byte>> memory_;
};

// Whether an instruction set has loops for a kernel, which are not just those of the one that it extends.
bool is_new_for(std::string_view kernel, const cpu::Isa& isa, const cpu::Isa* base) {
  if (kernel.starts_with("half")) return isa.halves != (base != nullptr ? base->halves : nullptr);
  if (kernel == "integer_winograd" && isa.integers->pair_gemm == nullptr) return false;
  if (kernel.ends_with("block_linear")) return base == nullptr || isa.block_gemm != base->block_gemm;
  return base == nullptr || (kernel.starts_with("integer") ? isa.integers != base->integers : isa.gemm != base->gemm);
}

class Kernels : public testing::TestWithParam<cpu::KernelMaker> {};

TEST_P(Kernels, AgreeWithTheReference) {
  const std::string_view name = GetParam().name;
  const int wanted = name == "unary" || name == "binary" || name == "half"
                         ? 200
                         : (name == "winograd" ? 12 : (name == "integer_winograd" ? 4 : 30));
  // The reference takes seconds for each under a sanitizer or qemu, but Winograd's kernels take no others.
  const int most_large = name.ends_with("winograd") ? wanted : 5;
  const auto isas = cpu::supported_isas();
  for (size_t index = 0; index < isas.size(); ++index) {
    const cpu::Isa* isa = isas[index];
    if (!is_new_for(name, *isa, index + 1 < isas.size() ? isas[index + 1] : nullptr)) continue;
    Random r(isa->name.size());
    int checked = 0;
    int checked_large = 0;
    for (int attempt = 0; attempt < 20000 && checked < wanted && !HasFailure(); ++attempt) {
      const Case drawn = name == "fourier" ? any_transform(r) : any_case(r);
      if (drawn.is_large && checked_large == most_large) continue;
      Trial trial(drawn);
      if (!trial.is_valid() || !trial.check(GetParam(), *isa, r)) continue;
      ++checked;
      checked_large += static_cast<int>(drawn.is_large);
    }
    EXPECT_EQ(checked, wanted) << "any_case makes too few cases that this kernel takes";
  }
}

#if defined(__aarch64__)
TEST(Processor, GetsTheKernelsThatItsExtensionsAllow) {
  const char* emulated = std::getenv("QEMU_CPU");
  if (emulated == nullptr) GTEST_SKIP() << "only an emulated processor's extensions are known";
  const cpu::Isa& best = *cpu::supported_isas().front();
  const bool is_plain = std::string_view(emulated) == "cortex-a53";
  EXPECT_EQ(best.name, is_plain ? "neon" : "dotprod");
  EXPECT_EQ(best.halves == nullptr, is_plain);
}
#endif

INSTANTIATE_TEST_SUITE_P(Each, Kernels, testing::ValuesIn(cpu::kernel_makers().begin(), cpu::kernel_makers().end()),
                         [](const auto& test) { return std::string(test.param.name); });

}  // namespace
}  // namespace dragonet::test
