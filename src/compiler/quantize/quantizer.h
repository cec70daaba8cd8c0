#pragma once

#include <deque>

#include "compiler/quantize/measure.h"
#include "compiler/quantize/planner.h"

namespace dragonet::quantize {

// Works out the precision of every node of one variant, and writes it into the model's graphs. It keeps only what it
// has measured; the choices are its caller's.
class Quantizer {
 public:
  Quantizer(Model& model, const Target& target, const CompileOptions& options, const Runner& runner,
            const Progress& progress);

  // Returns the first choices. It calibrates and rounds the weights, if anything is in integers. It changes the graphs'
  // nodes, and drops the graphs that are only for calibration; nothing later does.
  Result<PrecisionChoices> start();
  // Why a node must be in fp32 though the target is an accelerator; or an empty string.
  std::string reason_for_fp32(int method, int node, const PrecisionChoices& choices) const;
  // After the accelerator refused a node or got it wrong. Returns false if there is no other precision to try there.
  bool raise(int method, int node, const std::string& reason, PrecisionChoices& choices) const;
  void leave_in_fp32(int method, int node, const std::string& reason, PrecisionChoices& choices) const;
  // Raises precisions until min_sqnr holds, and returns whether it changed any.
  Result<bool> reach_min_sqnr(PrecisionChoices& choices);
  // Takes in how far a real run fell short of its simulation. Returns whether min_sqnr now needs another round.
  Result<bool> allow_for(int method, const schema::Check& check, PrecisionChoices& choices);
  // Gives each node its Quantization.
  Status annotate(const PrecisionChoices& choices);

  // Whether the variant's accuracy is measured: it has integers, or min_sqnr was asked for.
  bool measures() const { return !samples_.empty(); }
  // The variant's, as users name it.
  std::string precision_name() const;
  // The inputs to check a quantized method on: a call of the calibration, and the example unless it is a placeholder.
  Result<std::vector<Tensors>> inputs_to_check(int method);
  // Adds the measured accuracy, of the whole and of each node.
  Status report(int method, std::span<const int> placed_nodes, const PrecisionChoices& choices, schema::Plan& plan);

 private:
  struct Findings {
    double shortfall = 0;  // Of the last real run, in decibels.
    Tensors traced;        // The call on which each node is measured.
  };

  Precision asked_of(const Method& method, const Node& node) const;
  // What a method must reach, in decibels; 0 if it keeps to the named precision, or is a stage.
  double min_sqnr(int method) const;
  Samples::Fitting fitting(const Method& method, bool calibrates) const;
  // Measures the graph that calibrates some stages, and raises their layers if it diverges too far.
  Status limit_divergence(int method, PrecisionChoices& choices);
  Status expect_held_out_calls() const;
  Status widen_mixed_outputs(int method, PrecisionChoices& choices);
  Status read_overrides();
  Status choose_precisions(PrecisionChoices& choices);
  Status prepare_graphs();
  Status expect_calibration() const;
  // Numbers the sites anew, and gives each the precision that is asked of it.
  PrecisionChoices first_choices();
  Status isolate_outliers(PrecisionChoices& choices);
  void choose_first_precisions(int method, PrecisionChoices& choices) const;
  Status improve_weights(const PrecisionChoices& choices);
  // Otherwise each call chooses its own.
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
  bool is_given_ = false;
  std::map<std::string, Precision> overrides_;

  std::optional<Sites> sites_;
  std::vector<Observations> observations_;
  Weights weights_;
  std::map<int32_t, double> divergences_;  // By the signature that calibrates the stages.
  // By method.
  std::vector<Samples> samples_;
  std::deque<Planner> planners_;
  std::deque<Meter> meters_;
  std::vector<Findings> findings_;
};

}  // namespace dragonet::quantize
