// Passes trust an operator's traits, so these tests compare them with the operator's reference kernel.
#include "compiler/graph/value_ranges.h"
#include "graphs.h"
#include "ops/reduce.h"

namespace dragonet::test {
namespace {

using namespace ops;

struct Sample {
  Op op;
  std::vector<Tensor> operands;
};

Tensor mapped(const Tensor& tensor, const std::function<double(double)>& function) {
  Tensor result = must(Tensor::allocate(tensor.type));
  for (int64_t i = 0; i < tensor.type.elements(); ++i) result.view().set(i, function(tensor.view().get(i)));
  return result;
}

// Returns samples of every operator that takes one to three float tensors of one shape, with several ranges of values.
std::vector<Sample> samples() {
  Random random(0);
  std::vector<Sample> all;
  for (const std::string_view name : OpRegistry::instance().names()) {
    Op op = must(OpRegistry::instance().make(name, Tree::Map()));
    if (const auto* reduce = op.as<Reduce>()) op = Reduce{reduce->function, {1}};
    if (op.as<Unary>() != nullptr) op = Unary{std::string(name), 0.5, 1.5};
    for (int round = 0; round < 24 && op.effect() == Effect::kNone; ++round) {
      std::vector<Tensor> operands;
      while (std::ssize(operands) <= round % 3) {
        const double scale = random.pick({0.1, 1.0, 4.0});
        const double offset = random.pick({-5.0, 0.0, 0.5, 5.0});
        operands.push_back(mapped(random.tensor({5, 5}), [=](double x) { return x * scale + offset; }));
      }
      if (evaluate(op, operands).ok()) all.push_back({op, operands});
    }
  }
  return all;
}

Tensor result_of(const Sample& sample, const std::function<double(double)>& change, size_t changed = SIZE_MAX) {
  std::vector<Tensor> operands = sample.operands;
  for (size_t i = 0; i < std::min(changed, operands.size()); ++i) operands[i] = mapped(operands[i], change);
  return must(evaluate(sample.op, operands))[0];
}

TEST(Traits, BoundsContainEveryResult) {
  const std::vector<Sample> all = samples();
  EXPECT_GT(all.size(), 500U);
  int finite_bounds = 0;
  for (const auto& [op, operands] : all) {
    std::vector<Interval> bounds;
    Types types;
    for (const Tensor& operand : operands) {
      bounds.push_back(bounds_of(operand.view()));
      types.push_back(operand.type);
    }
    const Interval bound = op.bound(bounds, types);
    finite_bounds += std::isfinite(bound.low) && std::isfinite(bound.high) ? 1 : 0;
    const Tensor result = must(evaluate(op, operands))[0];
    for (int64_t i = 0; i < result.type.elements(); ++i) {
      const double value = result.view().get(i);
      const double rounding = 1e-6 * std::fabs(value) + 1e-30;
      EXPECT_FALSE(value + rounding < bound.low || value - rounding > bound.high) << op.name() << " gives " << value;
    }
  }
  EXPECT_GT(finite_bounds, 250);
}

TEST(Traits, ScalingMatchesTheReference) {
  const auto times_four = [](double x) { return 4 * x; };
  int tried = 0;
  for (const Sample& sample : samples()) {
    const Scaling scaling = sample.op.traits().scaling;
    if (scaling != Scaling::kCommutes && scaling != Scaling::kBilinear) continue;
    const Tensor expected = mapped(result_of(sample, std::identity()), times_four);
    const Tensor actual = result_of(sample, times_four, scaling == Scaling::kCommutes ? SIZE_MAX : 1);
    EXPECT_TRUE(is_close(expected.view(), actual.view())) << sample.op.name();
    ++tried;
  }
  EXPECT_GT(tried, 100);
}

TEST(Traits, WholenessMatchesTheReference) {
  int tried = 0;
  for (const Sample& sample : samples()) {
    const Wholeness wholeness = sample.op.traits().wholeness;
    if (wholeness == Wholeness::kUnknown) continue;
    // No operand becomes 0, because the remainder of a division by 0 is NaN.
    const auto whole = [](double x) { return std::copysign(std::floor(std::fabs(x)) + 1, x); };
    const Tensor result =
        wholeness == Wholeness::kAlways ? result_of(sample, std::identity()) : result_of(sample, whole);
    EXPECT_TRUE(holds_whole_numbers(result.view())) << sample.op.name();
    ++tried;
  }
  EXPECT_GT(tried, 100);
}

}  // namespace
}  // namespace dragonet::test
