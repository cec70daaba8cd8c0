// Elementwise operators with one input.
#pragma once

#include <optional>
#include <string>

#include "ops/op.h"

namespace dragonet::ops {

// Applies one of the functions in unary.cpp's table, which also shows what `alpha` and `beta` mean for each.
struct Unary {
  static constexpr Family kFamily = Family::kElementwise;
  std::string function;
  double alpha = 0, beta = 0;

  std::string_view name() const { return function; }
  void fields(auto& field) {
    field("alpha", alpha);
    field("beta", beta);
  }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  Traits traits() const;
  Interval bound(Intervals operands, TypeList /*inputs*/) const { return apply(operands[0]); }

  // Returns the range of the function over `x`.
  Interval apply(Interval x) const;
  bool commutes_with_scale() const { return traits().scaling == Scaling::kCommutes; }
  // Returns the limits if the function is just a clamp, as relu and the identity are.
  std::optional<Interval> clamp() const;
};

// A function that another operator applies to its result. An empty name is the identity.
struct Activation : Unary {
  void fields(auto& field) {
    field("function", function);
    Unary::fields(field);
  }

  bool empty() const { return function.empty(); }
  Status validate(DType dtype) const;
  // The function with its parameters. It is looked up once, and then called for each element.
  struct Bound {
    double (*function)(double x, double alpha, double beta);
    double alpha, beta;
    double operator()(double x) const { return function != nullptr ? function(x, alpha, beta) : x; }
  };
  Bound bind() const;
};

struct Cast {
  static constexpr Family kFamily = Family::kElementwise;
  DType dtype = DType::kFloat32;

  static constexpr std::string_view name() { return "cast"; }
  void fields(auto& field) { field("dtype", dtype); }
  Result<Types> infer(TypeList inputs) const;
  static Status evaluate(Views inputs, Views outputs);
  Traits traits() const;
  Interval bound(Intervals operands, TypeList inputs) const;
};

void add_unary(OpRegistry& registry);

}  // namespace dragonet::ops
