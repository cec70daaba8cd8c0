// What the front end hands to the compiler.
#pragma once

#include <functional>
#include <map>

#include "compiler/graph/recipe.h"
#include "format/schema.h"

namespace dragonet {

struct StateVariable {
  std::string name;
  Tensor initial;
};

// Says which targets a graph is compiled for. A method with dynamic shapes has a general graph, and a further graph for
// each shape that the user listed.
//
// A model made of stages (see Recipe::stage_of) also has a kCalibration graph, which comes last and has no state. What
// calibration learns about a node there applies to the nodes with the same Origin in the stages' graphs.
enum class Audience { kAll, kCpu, kAccelerators, kCalibration };

inline std::span<const std::string_view> names_of(Audience /*tag*/) {
  static constexpr std::array<std::string_view, 4> kNames = {"all", "cpu", "accelerators", "calibration"};
  return kNames;
}

// One graph of a model's method. The graph's inputs are the signature's, followed by the states that it reads. Its
// outputs are the signature's, followed by the new values of the states that it writes.
struct Method {
  int32_t signature = 0;  // An index into Model::signatures.
  Audience audience = Audience::kAll;
  bool listed = false;  // This graph serves only its own input shapes, and the method has other graphs too.
  std::vector<int> states_read, states_written;  // Indices into Model::states.
  std::string unchecked;                         // The reason why there is no `expected`, or empty if there is.
  Graph graph;
  // The inputs of one call from the initial state, and PyTorch's results for that call.
  std::vector<Tensor> example, expected;
  std::vector<Tensor> expected_states;  // PyTorch's new value of each of `states_written`; empty if unknown.
  Recipe recipe;

  size_t input_count() const { return graph.inputs.size() - states_read.size(); }
  bool has_example() const { return example.size() == input_count(); }
  size_t output_count() const { return graph.outputs.size() - states_written.size(); }
  void fields(auto& field) {
    field("signature", signature);
    field("audience", audience);
    field("listed", listed);
    field("states_read", states_read);
    field("states_written", states_written);
    field("unchecked", unchecked);
    field("recipe", recipe);
  }
};

// The calibration set of one signature: real inputs, which are read again on each pass over them.
struct Calibration {
  int64_t count = 0;
  std::function<Result<std::vector<Tensor>>(int64_t index)> read;
  int64_t held_out = 0;  // For stages: the number of inputs at the end that are only used to measure accuracy.
};

// The quantization parameters of one constant in a model that arrived already quantized.
struct GivenScales {
  std::vector<double> scales;   // One scale for the tensor, or one for each output channel.
  int64_t least = 0, most = 0;  // The lowest and highest quantized value, relative to the zero point.

  void fields(auto& field) {
    field("scales", scales);
    field("least", least);
    field("most", most);
  }
};

struct Model {
  std::vector<schema::Method> signatures;
  std::vector<Method> methods;
  std::vector<StateVariable> states;
  Tree metadata, language_model, task;         // The compiler copies these into the file without reading them.
  std::map<int32_t, Calibration> calibration;  // By signature.
  std::vector<GivenScales> given_scales;
};

}  // namespace dragonet
