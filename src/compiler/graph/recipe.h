// What a front end knows of a method, and the compiler could not find out from its graph.
#pragma once

#include <map>

#include "compiler/graph/graph.h"

namespace dragonet {

// One call, with the results that the model's own library gives for it.
struct Reference {
  std::vector<Tensor> inputs, expected;
  // It starts from the state that the reference in the same place of the graph before has left.
  bool continues = false;
};

struct Recipe {
  // Modules, by their exact names.
  std::vector<std::string> on_cpu;     // They belong there whatever the target, and are no fallback.
  std::vector<std::string> sensitive;  // Their weights keep 8 bits, unless an override says otherwise.
  std::vector<std::string> in_floats;  // Their ranges depend on state, which calibration does not have.

  // A stage is one of several methods that the runtime runs in a row. Its inputs are no caller's, and only the last
  // stage's results mean anything alone. So all of them are calibrated and measured through one further graph, of
  // Audience::kCalibration, which has this signature and gives logits first. -1 for a method that stands alone.
  int32_t stage_of = -1;
  // For that further graph: layers rise in precision until its KL divergence, in nats, is at most this. With 0 it is
  // not measured.
  double most_divergence = 0;
  // A few activations are thousands of times the rest, as those of a decoder's first token are.
  bool has_outliers = false;
  // An input may choose among several modes, each with ranges of its own. The calibration's fitted calls are then an
  // equally long run for each.
  int64_t modes = 1;

  // The model comes from a format in which exporters spell activations out.
  bool spells_out_functions = false;
  // What gave the method's `expected`. If the model magnifies rounding errors, the front end has checked it in pieces,
  // and the whole can agree only so well. That is 0 or less if ties change what the results are.
  std::string checked_against = "PyTorch";
  double most_decibels = 1000;

  std::vector<Reference> references;
  double reference_decibels = 0;  // What the graph must reach on them in fp32.
  // The inputs of further calls, of which each reads what the example and those before it have written.
  std::vector<std::vector<Tensor>> following;
  // By state: what an earlier stage has left there for the example, in place of its initial value.
  std::map<int, Tensor> example_states;

  bool is_stage() const { return stage_of >= 0; }
  bool keeps_on_cpu(const Node& node) const { return std::ranges::count(on_cpu, node.origin.module) > 0; }
  bool is_sensitive(const Node& node) const { return std::ranges::count(sensitive, node.origin.module) > 0; }
  bool keeps_in_floats(const Node& node) const { return std::ranges::count(in_floats, node.origin.module) > 0; }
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
