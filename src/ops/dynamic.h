// Operators for shapes that vary from run to run. A size is an int64 scalar, and ordinary operators compute with it.
#pragma once

#include <string>

#include "ops/op.h"

namespace dragonet::ops {

// Returns the length of an axis.
struct Size {
  int64_t axis = 0;

  static constexpr std::string_view name() { return "size"; }
  void fields(auto& field) { field("axis", axis); }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  static double work(TypeList /*inputs*/, TypeList /*outputs*/) { return 1; }
};

// Wraps another operator whose integer attributes vary. The inputs are that operator's inputs, and then one scalar for
// each binding. The stored attributes hold example values, from which the compiler derives example shapes.
struct Sized {
  static constexpr Effect kEffect = Effect::kOpaque;

  struct Binding {
    std::string attribute;
    int64_t index = -1;  // The item to set if the attribute is a list, and otherwise -1.

    void fields(auto& field) {
      field("attribute", attribute);
      field("index", index);
    }
  };

  std::string op;
  Tree attributes;
  std::vector<Binding> bindings;

  static constexpr std::string_view name() { return "sized"; }
  void fields(auto& field) {
    field("op", op);
    field("attributes", attributes);
    field("bindings", bindings);
  }
  Result<Types> infer(TypeList inputs) const;
  // Always fails. Callers run the operator that `resolve` returns.
  static Status evaluate(Views inputs, Views outputs);
  // Returns the wrapped operator, given one value for each binding. With no values, it uses the examples.
  Result<Op> resolve(std::span<const int64_t> values) const;
};

// Fails the run with `message` unless its one-element input is true. The result is a copy of the input.
struct Assert {
  static constexpr Effect kEffect = Effect::kChecks;
  std::string message;

  static constexpr std::string_view name() { return "assert"; }
  void fields(auto& field) { field("message", message); }
  static Result<Types> infer(TypeList inputs);
  Status evaluate(Views inputs, Views outputs) const;
};

// Returns the name to show to users. For a Sized this is the wrapped operator's name, and for a Custom its kernel's.
std::string_view display_name(const Op& op);

void add_dynamic(OpRegistry& registry);

}  // namespace dragonet::ops
