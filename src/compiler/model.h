// What the front end hands to the compiler.
#pragma once

#include "compiler/graph.h"
#include "format/schema.h"

namespace dragonet {

struct StateVariable {
  std::string name;
  Tensor initial;
};

// Which targets a graph is for. A method with dynamic shapes has a general graph, and one for each listed shape.
enum class Audience { kAll, kCpu, kAccelerators };

inline std::span<const std::string_view> names_of(Audience /*tag*/) {
  static constexpr std::array<std::string_view, 3> kNames = {"all", "cpu", "accelerators"};
  return kNames;
}

// The graph's inputs are the signature's, then the states that it reads; its outputs are the signature's, then the
// new values of the states that it writes.
struct Method {
  int32_t signature = 0;  // A position in Model::signatures.
  Audience audience = Audience::kAll;
  bool listed = false;  // It is for its own input shapes alone, and the method has other graphs.
  std::vector<int> states_read, states_written;  // Positions in Model::states.
  std::string unchecked;                         // If not empty, why there is no `expected`.
  Graph graph;
  // One call, from the initial state, and PyTorch's result.
  std::vector<Tensor> example, expected;

  size_t input_count() const { return graph.inputs.size() - states_read.size(); }
  size_t output_count() const { return graph.outputs.size() - states_written.size(); }
  void fields(auto& field) {
    field("signature", signature);
    field("audience", audience);
    field("listed", listed);
    field("states_read", states_read);
    field("states_written", states_written);
    field("unchecked", unchecked);
  }
};

struct Model {
  std::vector<schema::Method> signatures;
  std::vector<Method> methods;
  std::vector<StateVariable> states;
  Tree metadata;
};

}  // namespace dragonet
