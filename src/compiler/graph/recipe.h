// A recipe holds what a front end knows about a method and the compiler could not find out from its graph.
#pragma once

#include <map>

#include "compiler/graph/graph.h"

namespace dragonet {

// One call, with the results that the model's original library gives for it.
struct Reference {
  std::vector<Tensor> inputs, expected;
  // The call starts from the state left by the reference with the same index in the previous graph.
  bool continues = false;
};

struct Recipe {
  // These three list modules by their exact names.
  std::vector<std::string> on_cpu;     // Run on the CPU for every target, which does not count as a fallback.
  std::vector<std::string> sensitive;  // Keep 8-bit weights, unless an override says otherwise.
  std::vector<std::string> in_floats;  // Stay in floats, since their ranges depend on state and calibration has none.

  // A stage is one of several methods that the runtime runs in sequence, such as a language model's embedding, layers
  // and head. A stage's inputs do not come from a caller, and only the last stage's results mean anything alone. So all
  // stages are calibrated and measured through one extra graph with Audience::kCalibration, whose first output is the
  // logits. This field is that graph's signature, or -1 for a method that is not a stage.
  int32_t stage_of = -1;
  // For the calibration graph: layers are raised in precision until its KL divergence, in nats, is at most this. With
  // 0, the divergence is not measured.
  double most_divergence = 0;
  // A few activations are thousands of times larger than the rest, as those of a decoder's first token are.
  bool has_outliers = false;
  // An input may select one of several modes, each with different ranges. The calibration inputs that are not held out
  // then consist of one equally long run for each mode.
  int64_t modes = 1;

  // The model comes from a format whose exporters decompose activation functions into arithmetic.
  bool spells_out_functions = false;
  // `checked_against` names the library that computed the method's `expected`. `most_decibels` caps the SQNR that a
  // check may demand: if the model magnifies rounding errors, the front end has checked it in pieces, and the whole can
  // agree only this well. It is 0 or less if ties change which results there are.
  std::string checked_against = "PyTorch";
  double most_decibels = 1000;

  std::vector<Reference> references;
  double reference_decibels = 0;  // The SQNR that the graph must reach on the references in fp32.
  // The inputs of further calls. Each call reads the state that the example and the earlier calls have written.
  std::vector<std::vector<Tensor>> following;
  // Maps a state to the value that an earlier stage left in it for the example. This replaces its initial value.
  std::map<int, Tensor> example_states;

  bool is_stage() const { return stage_of >= 0; }
  bool keeps_on_cpu(const Node& node) const { return std::ranges::count(on_cpu, node.origin.module) > 0; }
  bool is_sensitive(const Node& node) const { return std::ranges::count(sensitive, node.origin.module) > 0; }
  bool keeps_in_floats(const Node& node) const { return std::ranges::count(in_floats, node.origin.module) > 0; }
  // Returns the precision that a node gets when the user asks for `named`: a sensitive node keeps 8-bit weights.
  Precision precision_of(const Node& node, const Precision& named) const {
    return named.weight_bits == 4 && is_sensitive(node) ? Precision{named.activations, 8} : named;
  }

  void fields(auto& field) {
    field("on_cpu", on_cpu);
    field("sensitive", sensitive);
    field("in_floats", in_floats);
    field("stage_of", stage_of);
    field("most_divergence", most_divergence);
    field("has_outliers", has_outliers);
    field("modes", modes);
    field("spells_out_functions", spells_out_functions);
    field("checked_against", checked_against);
    field("most_decibels", most_decibels);
    field("reference_decibels", reference_decibels);
  }
};

}  // namespace dragonet
