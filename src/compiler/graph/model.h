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

// Which targets a graph is for. A method with dynamic shapes has a general graph, and one for each listed shape.
// Stages also have one for calibration alone, which comes last and has no state. What is learned of a node there holds
// for those of the same origin in their own graphs.
enum class Audience { kAll, kCpu, kAccelerators, kCalibration };

inline std::span<const std::string_view> names_of(Audience /*tag*/) {
  static constexpr std::array<std::string_view, 4> kNames = {"all", "cpu", "accelerators", "calibration"};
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
  std::vector<Tensor> expected_states;  // PyTorch's new value of each of `states_written`; empty if unknown.
  Recipe recipe;

  size_t input_count() const { return graph.inputs.size() - states_read.size(); }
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

// Real inputs of one signature, which are read again for each pass over them.
struct Calibration {
  int64_t count = 0;
  std::function<Result<std::vector<Tensor>>(int64_t index)> read;
  int64_t held_out = 0;  // For stages: how many of the last are only for measuring.
};

// How a model that came quantized had rounded one of its constants.
struct GivenScales {
  std::vector<double> scales;   // One, or one for each output channel.
  int64_t least = 0, most = 0;  // The fewest and the most steps from zero.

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
  Tree metadata, language_model, task;         // They go into the file unread.
  std::map<int32_t, Calibration> calibration;  // By signature.
  std::vector<GivenScales> given_scales;
};

}  // namespace dragonet
