// The quantizer's parts, each compared with a direct computation.
#include "backends/cpu/compile/matrix_loops.h"
#include "compiler/quantize/channel_groups.h"
#include "compiler/quantize/ranges.h"
#include "compiler/quantize/weights.h"
#include "graphs.h"

namespace dragonet::test {
namespace {

// Returns heavy-tailed values, for which clipping pays.
std::vector<float> laplace_values(int count) {
  Random random(1);
  std::vector<float> values;
  while (std::ssize(values) < count) {
    const float magnitude = -std::log(static_cast<float>(random.between(1, 1 << 30)) * 0x1p-30F);
    values.push_back(random.one_in(2) ? magnitude : -magnitude);
  }
  return values;
}

double squared_error_in_8_bits(std::span<const float> values, double low, double high) {
  const Encoding encoding = Encoding::spanning(low, high, 8);
  double total = 0;
  for (const float value : values) total += std::pow(encoding.real(encoding.quantize(value)) - value, 2);
  return total;
}

TEST(Histogram, FindsTheRangeWithTheLeastSquaredError) {
  const std::vector<float> values = laplace_values(100000);
  quantize::Histogram histogram;
  histogram.add(values, false);
  double least = std::numeric_limits<double>::infinity();
  for (int bound = 4; bound <= 14; ++bound) least = std::min(least, squared_error_in_8_bits(values, -bound, bound));
  const ops::Interval best = histogram.best_range(histogram.extremes(), 1);
  EXPECT_LT(squared_error_in_8_bits(values, best.low, best.high), 1.1 * least);
}

TEST(Ranges, CountsAsOutliersOnlyWhat16BitsCannotHold) {
  TestGraph g;
  const ValueId x = g.input({1000});
  g.outputs = {g.unary("sin", x)};
  const quantize::Flow flow(g);
  for (const float largest : {20.0F, 1e5F}) {
    std::vector<float> values = laplace_values(1000);
    values[0] = largest;
    quantize::Observations seen;
    seen.histogram.add(values, false);
    const quantize::Ranges ranges(g, flow, [&](ValueId /*id*/) -> quantize::Observations& { return seen; });
    EXPECT_EQ(ranges.has_outliers(x, 16), largest > 1000);
    // Whoever asks for 8 bits accepts that they are coarse, so no layer leaves them for this reason.
    EXPECT_FALSE(ranges.has_outliers(x, 8));
  }
}

TEST(ChannelGroups, LayersThatReadOneValueShareOneGroup) {
  TestGraph g;
  const ValueId shared = g.unary("relu", g.linear(g.input({2, 4})));
  g.outputs = {g.linear(shared), g.linear(shared)};
  const std::vector<quantize::ChannelGroup> groups = quantize::find_channel_groups(g);
  ASSERT_EQ(groups.size(), 1U);
  EXPECT_EQ(groups[0].sinks.size(), 2U);
}

TEST(Weights, AWeightWithANanOrAnInfinityIsNotQuantized) {
  for (const float special : {1.0F, NAN, INFINITY}) {
    TestGraph g;
    const ValueId weight = g.weight({4, 8});
    g.constant(weight).view().set(31, special);
    quantize::Weights weights;
    EXPECT_EQ(must(weights.get(g, weight, {}, cpu::fastest_matrix_loops())) != nullptr, std::isfinite(special));
  }
}

// With fewer calibration rows than inputs, undamped GPTQ pushes large errors into the directions that it has not seen.
TEST(Gptq, StaysCloseToRoundingToNearestAfterFewRows) {
  TestGraph g;
  const ValueId weight = g.weight({32, 64});
  g.outputs = {g.apply(ops::Linear{}, {g.input({60, 64}), weight, g.weight({32})})};
  const MatrixLoops& loops = cpu::fastest_matrix_loops();
  // Other inputs are uncorrelated, so their outputs' squared error is in proportion to that of the weights.
  const auto squared_error = [&](quantize::LayerMoments* moments) {
    const std::array formats = {quantize::WeightFormat{4}};
    const Tensor exact = g.constant(weight);
    const Tensor quantized =
        must(must(quantize::quantize_weight(exact, formats, moments, loops, Threads(1)))[0].real());
    double total = 0;
    for (int64_t i = 0; i < exact.type.elements(); ++i)
      total += std::pow(quantized.view().get(i) - exact.view().get(i), 2);
    return total;
  };
  quantize::LayerMoments moments(g, g.nodes[0], false);
  moments.add(g.nodes[0], g.example, loops, Threads(1));
  EXPECT_LT(squared_error(&moments), 1.25 * squared_error(nullptr));
}

}  // namespace
}  // namespace dragonet::test
