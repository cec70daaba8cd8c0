#pragma once

#include "ops/op.h"

namespace dragonet::ops {

// Runs other methods of the program. The session does that itself, so that they can use any backend.
//
// "if": the inputs are a condition and the arguments of `first`, which runs if it holds, or else of `second`.
// "while": the inputs are the arguments of both. While `first` gives true, `second`'s results replace the leading ones.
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
    DGN_REQUIRE(!results.empty() && inputs.size() >= (loops ? results.size() : 1), "it lacks an input or a result");
    return results;
  }
  static Status evaluate(Views /*inputs*/, Views /*outputs*/) { return invalid("only a session runs control flow"); }
};

inline void add_control(OpRegistry& registry) {
  for (const bool loops : {false, true}) registry.add(Control{loops});
}

}  // namespace dragonet::ops
