#pragma once

#include "ops/op.h"

namespace dragonet::ops {

// Runs other methods of the program, whose numbers are `first` and `second`. The session runs this operator itself, so
// that those methods can use any backend.
//
// "if": the inputs are a condition and then the arguments. `first` runs if the condition is true, and `second`
// otherwise.
// "while": the inputs are the arguments of both methods. As long as `first` returns true, `second` runs, and its
// results replace the leading arguments.
struct Control {
  static constexpr Effect kEffect = Effect::kOpaque;
  bool loops = false;
  int32_t first = 0, second = 0;
  Types results;

  std::string_view name() const { return loops ? "while" : "if"; }
  void fields(auto& field) {
    field("first", first);
    field("second", second);
    field("results", results);
  }
  Result<Types> infer(TypeList inputs) const {
    DGN_REQUIRE(!results.empty() && inputs.size() >= (loops ? results.size() : 1),
                "control flow needs a result, and an input for its condition or for each loop variable");
    return results;
  }
  static Status evaluate(Views /*inputs*/, Views /*outputs*/) { return invalid("only a session runs control flow"); }
};

inline void add_control(OpRegistry& registry) {
  for (const bool loops : {false, true}) registry.add(Control{loops});
}

}  // namespace dragonet::ops
