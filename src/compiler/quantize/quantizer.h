// Post-training quantization of one variant. This is the entry point of the quantize folder.
//
// start() does the work that is needed once, in this order:
// - It rewrites the graphs for quantization (prepare.h, linear_chains.h).
// - It gives each site (sites.h) the precision that was asked for, and treats outliers (outlier_channels.h).
// - It equalizes channels (equalize.h), and quantizes the weights with GPTQ (weights.h).
// - It calibrates the ranges of the activations (ranges.h).
//
// The compile's loop then raises precisions where the accelerator refuses a node or the accuracy is too low (search.h),
// and calls annotate() to write the result into the graphs (planner.h).
#pragma once

#include <deque>

#include "compiler/quantize/measure.h"
#include "compiler/quantize/planner.h"

namespace dragonet::quantize {

// The Quantizer keeps only measurements. Its caller owns the PrecisionChoices.
class Quantizer {
 public:
  Quantizer(Model& model, const Target& target, const CompileOptions& options, const Runner& runner,
            const Progress& progress);

  // Returns the initial choices. If anything is in integers, it calibrates and quantizes the weights. It also rewrites
  // the graphs and drops those that are only for calibration. No later function adds or removes nodes.
  Result<PrecisionChoices> start();
  // Returns why a node must be in fp32 although the target is an accelerator, or else an empty string.
  std::string reason_for_fp32(int method, int node, const PrecisionChoices& choices) const;
  // Gives a node the next higher precision, after the accelerator refused it or computed it wrongly. Returns false if
  // the accelerator has no other precision to try.
  bool raise(int method, int node, const std::string& reason, PrecisionChoices& choices) const;
  void leave_in_fp32(int method, int node, const std::string& reason, PrecisionChoices& choices) const;
  // Raises precisions until min_sqnr holds, and returns whether it changed any.
  Result<bool> reach_min_sqnr(PrecisionChoices& choices);
  // Records how far a real run fell short of its simulation. Returns whether it changed `choices` to keep min_sqnr,
  // which calls for another compile.
  Result<bool> account_for_shortfall(int method, const schema::Check& check, PrecisionChoices& choices);
  // Gives each node its Quantization.
  Status annotate(const PrecisionChoices& choices);

  // Returns whether the variant's accuracy is measured, as it is for integers, for fp16 on the CPU, or with min_sqnr.
  bool measures() const { return !samples_.empty(); }
  // Returns the name of the variant's precision, as users write it.
  std::string precision_name() const;
  // Returns the inputs to check a quantized method on: one calibration call, and the example unless it is a
  // placeholder.
  Result<std::vector<Tensors>> inputs_to_check(int method);
  // Writes the measured accuracy of the method and of each node into `plan`.
  Status report(int method, std::span<const int> placed_nodes, const PrecisionChoices& choices, schema::Plan& plan);

 private:
  struct Findings {
    double shortfall = 0;  // How many decibels the last real run was below its simulation.
    Tensors traced;        // The inputs on which each node's accuracy is measured.
  };

  Precision asked_of(const Method& method, const Node& node) const;
  // Returns the SQNR that a method must reach, or 0 if it just keeps the named precision or is a stage.
  double min_sqnr(int method) const;
  Samples::Fitting fitting(const Method& method, bool calibrates) const;
  // Measures the KL divergence of a calibration graph, and raises layers in precision if it exceeds the recipe's limit.
  Status limit_divergence(int method, PrecisionChoices& choices);
  Status expect_held_out_calls() const;
  Status widen_mixed_outputs(int method, PrecisionChoices& choices);
  Status read_overrides();
  Status choose_precisions(PrecisionChoices& choices);
  Status prepare_graphs();
  Status expect_calibration() const;
  // Renumbers the sites, and gives each the precision that was asked for it.
  PrecisionChoices first_choices();
  Status isolate_outliers(PrecisionChoices& choices);
  void choose_first_precisions(int method, PrecisionChoices& choices) const;
  Status run_gptq(const PrecisionChoices& choices);
  // Returns whether a method has static, calibrated ranges. If not, each call chooses its scales at run time.
  bool has_fixed_ranges(int method) const;
  void keep_outliers_in_floats(int method, PrecisionChoices& choices) const;
  void widen_weights_at_outliers(int method, PrecisionChoices& choices) const;
  Result<Roundings> roundings(int method, const PrecisionChoices& choices) const;
  Result<std::vector<std::string>> worst_layers(int method, const Roundings& roundings) const;

  Model& model_;
  const Target& target_;
  const CompileOptions& options_;
  const Runner& runner_;
  const Progress& progress_;
  // The model arrived already quantized.
  bool is_given_ = false;
  std::map<std::string, Precision> overrides_;

  std::optional<Sites> sites_;
  std::vector<Observations> observations_;
  Weights weights_;
  std::map<int32_t, double> divergences_;  // By the signature of the calibration graph.
  // By method.
  std::vector<Samples> samples_;
  std::deque<Planner> planners_;
  std::deque<AccuracyMeter> meters_;
  std::vector<Findings> findings_;
};

}  // namespace dragonet::quantize
