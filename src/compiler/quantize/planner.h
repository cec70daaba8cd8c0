#pragma once

#include "compiler/quantize/measure.h"
#include "compiler/quantize/precision_choices.h"
#include "compiler/quantize/ranges.h"
#include "compiler/quantize/weights.h"

namespace dragonet::quantize {

// Turns the precisions of one graph's nodes into their roundings.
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

  // Observes the calibration inputs, whose results `meter` may keep. Once every graph has, call `settle`.
  Status calibrate(Meter& meter);
  void settle(bool per_call);

  // Whether a node is on the CPU at any precision, so that the CPU's forms hold for it beside an accelerator too.
  bool is_on_cpu(const Node& node) const;
  // Whether a few huge numbers in a node's operands or result would leave the others too few steps.
  bool meets_outliers(int node, int64_t bits) const;
  // Nothing, if the backend computes the node in floats at that precision.
  std::optional<IntegerForm> form(int node, const Precision& precision) const;
  std::optional<WeightFormat> weight_format(int node, const Precision& precision) const;
  // A node that only passes values on rounds as they are stored, unless it is in fp32 or `barred` has its site.
  Result<Roundings> plan(const Precisions& precisions, const std::set<int>& barred) const;

 private:
  bool has_ranges(const Node& node, const IntegerForm& form) const;
  Encoding encoding(ValueId root, int64_t bits) const;
  Encoding operand_encoding(const Node& node, size_t operand, const IntegerForm& form, int64_t bits,
                            const Encoding& result, const Encoding& stored) const;
  using Records = std::vector<std::optional<Quantization>>;
  Result<Records> plan_computing_nodes(const Precisions& precisions) const;
  bool is_worth_rounding(int node, const Records& records) const;
  bool is_for_integer_layer(ValueId root, const Records& records) const;
  bool may_share(const Node& node, const Encoding& encoding, const Records& records) const;
  void share_roundings(const Precisions& precisions, Records& records) const;
  Encoding input_encoding(ValueId id, const Records& records) const;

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
