// Turns a precision for each node into concrete quantization annotations: an encoding (bit width, scale and zero point)
// for each operand and result, and a quantized weight. flow.h defines "root" and "follow", and sites.h "site".
#pragma once

#include "compiler/quantize/measure.h"
#include "compiler/quantize/precision_choices.h"
#include "compiler/quantize/ranges.h"
#include "compiler/quantize/sites.h"
#include "compiler/quantize/weights.h"

namespace dragonet::quantize {

// Plans the quantization of one graph.
class Planner {
 public:
  Planner(const Samples& samples, int method, const Sites& sites, std::vector<Observations>& observations,
          Weights& weights);
  Planner(const Planner&) = delete;
  Planner& operator=(const Planner&) = delete;

  const Samples& samples() const { return samples_; }
  const Graph& graph() const { return samples_.tracer().method.graph; }
  const Flow& flow() const { return flow_; }
  int site(int node) const { return sites_.of(method_, graph().nodes[node]); }

  // Runs the calibration inputs and records their ranges. `meter` may cache the exact results. Call settle() once every
  // graph is calibrated.
  Status calibrate(AccuracyMeter& meter);
  // With `per_call`, quantization is dynamic: each call chooses its scales at run time.
  void settle(bool per_call);

  // Returns whether a node runs on the CPU at any precision. The CPU's IntegerForm then applies to it, even if the
  // target has an accelerator.
  bool is_on_cpu(const Node& node) const;
  // Returns whether a few huge values in a node's operands or result would leave the others too few levels.
  bool meets_outliers(int node, int64_t bits) const;
  // Returns how the backend quantizes the node at this precision, or nothing if it computes the node in floats.
  std::optional<IntegerForm> form(int node, const Precision& precision) const;
  std::optional<WeightFormat> weight_format(int node, const Precision& precision) const;
  // Returns each node's Rounding. A following node keeps its operand's encoding, unless it is in fp32 or its site is
  // `barred`.
  Result<Roundings> plan(const Precisions& precisions, const std::set<int>& barred) const;

 private:
  bool has_ranges(const Node& node, const IntegerForm& form) const;
  Encoding encoding(ValueId root, int64_t bits) const;
  Encoding operand_encoding(const Node& node, size_t operand, const IntegerForm& form, int64_t bits,
                            const Encoding& result, const Encoding& stored) const;
  // By node: its annotation, or nothing if it stays in floats.
  using Annotations = std::vector<std::optional<Quantization>>;
  Result<Annotations> plan_computing_nodes(const Precisions& precisions) const;
  bool is_worth_quantizing(int node, const Annotations& annotations) const;
  bool is_for_integer_layer(ValueId root, const Annotations& annotations) const;
  bool may_share(const Node& node, const Encoding& encoding, const Annotations& annotations) const;
  void share_encodings(const Precisions& precisions, Annotations& annotations) const;
  Encoding input_encoding(ValueId id, const Annotations& annotations) const;

  const Samples& samples_;
  const Target& target_;
  int method_;
  const Sites& sites_;
  Weights& weights_;
  Flow flow_;
  Ranges ranges_;
  bool per_call_ = false;
};

}  // namespace dragonet::quantize
