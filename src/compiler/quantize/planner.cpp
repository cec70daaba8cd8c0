#include "compiler/quantize/planner.h"

#include "compiler/graph/layers.h"
#include "compiler/graph/value_ranges.h"
#include "ops/cache.h"
#include "ops/matmul.h"

namespace dragonet::quantize {
namespace {

using Operand = IntegerForm::Operand;
using Weight = IntegerForm::Weight;

// Returns the symmetric encoding that covers the same range.
Encoding centred(const Encoding& encoding) {
  const int64_t middle = int64_t{1} << (encoding.bits - 1);
  if (encoding.zero == middle) return encoding;
  const double reach = std::max(-encoding.low(), encoding.high());
  return {encoding.bits, static_cast<float>(reach / static_cast<double>(middle - 1)), middle};
}

}  // namespace

Planner::Planner(const Samples& samples, int method, const Sites& sites, std::vector<Observations>& observations,
                 Weights& weights)
    : samples_(samples),
      target_(samples.tracer().target),
      method_(method),
      sites_(sites),
      weights_(weights),
      flow_(graph()),
      ranges_(graph(), flow_, [&, method](ValueId id) -> Observations& { return observations[sites.of(method, id)]; }) {
}

Status Planner::calibrate(AccuracyMeter& meter) {
  if (!samples_.is_calibration()) return {};
  return samples_.for_each_batch([&](std::span<const Tracer::Call> calls, int64_t first) -> Status {
    const auto watch = [&](const Node* node, std::span<const Tensors> values) {
      for (int64_t i = 0; i < std::ssize(values); ++i) {
        if (samples_.role(first + i) == Role::kFitted) ranges_.observe(node, values[i]);
      }
      return Status();
    };
    DGN_LET(auto exact, samples_.trace("Calibrating", calls, watch, first, samples_.count()));
    meter.remember(first, std::move(exact));
    return {};
  });
}

void Planner::settle(bool per_call) {
  per_call_ = per_call;
  ranges_.find_masks();
}

bool Planner::is_on_cpu(const Node& node) const {
  return samples_.tracer().method.recipe.keeps_on_cpu(node) || target_.first_choice().never_takes(node.op);
}

bool Planner::meets_outliers(int node, int64_t bits) const {
  const Node& own = graph().nodes[node];
  // A routed linear has a scale for each block of its input, and its result stays in floats.
  if (is_routed(own.op)) return false;
  if (const auto integers = form(node, {Activations::kInt16, 8}); integers && !integers->given_inputs.empty())
    return false;
  const auto has_them = [&](ValueId id) { return ranges_.has_outliers(flow_.root[id], bits); };
  return std::ranges::any_of(own.inputs, has_them) || has_them(own.outputs[0]);
}

std::optional<IntegerForm> Planner::form(int node, const Precision& precision) const {
  const Node& own = graph().nodes[node];
  const auto is_empty = [&](ValueId id) { return graph().type(id).elements() == 0; };
  const bool is_real =
      graph().type(own.outputs[0]).dtype == DType::kFloat32 || own.op.as<ops::QuantizedCache>() != nullptr;
  if (!precision.is_integer() || own.inputs.empty() || !is_real || std::ranges::any_of(own.inputs, is_empty))
    return std::nullopt;
  return (is_on_cpu(own) ? *target_.cpu : target_.first_choice()).integer_form(graph(), own, precision);
}

std::optional<WeightFormat> Planner::weight_format(int node, const Precision& precision) const {
  const std::optional<IntegerForm> own = form(node, precision);
  if (!own || own->weight == Weight::kNone) return std::nullopt;
  if (own->weight == Weight::kTable) return WeightFormat{8};
  const Shape& shape = graph().type(graph().nodes[node].inputs[ops::kWeight]).shape;
  return WeightFormat{precision.weight_bits,
                      precision.blocks && own->weight == Weight::kBlocks && shape[1] % QuantizedWeight::kBlock == 0};
}

bool Planner::has_ranges(const Node& node, const IntegerForm& form) const {
  if (per_call_ || !form.given_inputs.empty()) return true;
  for (size_t i = 0; i < form.inputs.size(); ++i) {
    if (form.inputs[i] != Operand::kExact && !ranges_.is_bounded_for(node, i)) return false;
  }
  return !form.rounds_output || ranges_.is_bounded(flow_.root[node.outputs[0]]);
}

Encoding Planner::encoding(ValueId root, int64_t bits) const {
  return per_call_ ? Encoding{bits} : ranges_.encoding(root, bits);
}

// `stored` is the encoding that the operand's producer would choose for itself.
Encoding Planner::operand_encoding(const Node& node, size_t operand, const IntegerForm& form, int64_t bits,
                                   const Encoding& result, const Encoding& stored) const {
  if (!form.given_inputs.empty()) return form.given_inputs[operand];
  if (form.inputs[operand] == Operand::kExact) return {};
  if (passes_on(node, operand)) return result;
  if (form.inputs[operand] == Operand::kBytes) bits = 8;
  if (const auto part = per_call_ ? std::nullopt : ranges_.encoding_for(node, operand, bits)) return *part;
  const Encoding own = stored.bits == bits ? stored : encoding(flow_.root[node.inputs[operand]], bits);
  return form.inputs[operand] == Operand::kSymmetric ? centred(own) : own;
}

Result<Planner::Annotations> Planner::plan_computing_nodes(const Precisions& precisions) const {
  const Graph& g = graph();
  std::vector<std::optional<IntegerForm>> forms(g.nodes.size());
  Annotations annotations(g.nodes.size());
  std::vector<Encoding> stored(g.values.size());
  for (int index = 0; index < std::ssize(g.nodes); ++index) {
    const Node& node = g.nodes[index];
    const Precision& precision = precisions[site(index)];
    const std::optional<IntegerForm> own = flow_.follows[index] ? std::nullopt : form(index, precision);
    if (precision.activations == Activations::kFp16 && target_.first_choice().has_fp16_form(g, node))
      annotations[index] = Quantization{.half = true};
    if (!own || !has_ranges(node, *own) || (own->is_optional && !is_worth_quantizing(index, annotations))) continue;
    Quantization annotation;
    if (const auto format = weight_format(index, precision)) {
      const ValueId weight = node.inputs[own->weight == Weight::kTable ? 0 : 1];
      DGN_LET(annotation.weight, weights_.get(g, weight, *format, *target_.cpu->matrix_loops()));
      if (!annotation.weight) continue;
      annotation.in_blocks = samples_.tracer().method.recipe.has_outliers && !target_.accelerator;
    }
    if (own->rounds_output)
      stored[node.outputs[0]] = own->output ? own->output : encoding(node.outputs[0], precision.activation_bits());
    // A concatenation of parts of one value keeps that value's encoding.
    const ValueId first = flow_.root[node.inputs[0]];
    const auto is_part = [&](ValueId id) { return flow_.root[id] == first; };
    if (passes_on(node, 1) && std::ranges::all_of(node.inputs, is_part) &&
        stored[first].bits == precision.activation_bits())
      stored[node.outputs[0]] = stored[first];
    // An operand that must be symmetric is stored that way. Its other readers then use that encoding too, which saves a
    // conversion.
    for (size_t i = 0; i < own->inputs.size() && !per_call_; ++i) {
      const ValueId root = flow_.root[node.inputs[i]];
      const int source = flow_.producer[root];
      const bool is_free = source < 0 ? !g.is_constant(root) : forms[source] && !forms[source]->output;
      if (own->inputs[i] == Operand::kSymmetric && is_free && (source < 0 || stored[root].bits == 16))
        stored[root] = centred(encoding(root, 16));
    }
    forms[index] = own;
    annotations[index] = std::move(annotation);
  }
  // Going backwards lets a value with one use be produced in the encoding that its reader wants, which saves a
  // conversion.
  for (int index = static_cast<int>(g.nodes.size()) - 1; index >= 0; --index) {
    const std::optional<IntegerForm>& own = forms[index];
    std::optional<Quantization>& annotation = annotations[index];
    if (!own || !annotation) continue;
    const Node& node = g.nodes[index];
    annotation->output = stored[node.outputs[0]];
    for (size_t i = 0; i < std::max(own->inputs.size(), own->given_inputs.size()); ++i) {
      const ValueId root = flow_.root[node.inputs[i]];
      const Encoding read =
          operand_encoding(node, i, *own, precisions[site(index)].activation_bits(), annotation->output, stored[root]);
      annotation->inputs.push_back(read);
      if (!read || read.bits != stored[root].bits || !flow_.has_one_use(root) || flow_.producer[root] < 0) continue;
      const std::optional<IntegerForm>& source = forms[flow_.producer[root]];
      if (source && !source->output) stored[root] = read;
    }
  }
  return annotations;
}

// Returns the encoding of a graph input: the finest one that any node reads it in. If a node reads it as floats or it
// is also an output, it stays in floats, or gets 16 bits on a target without fp16.
Encoding Planner::input_encoding(ValueId id, const Annotations& annotations) const {
  if (flow_.readers[id].empty() && !target_.has_fp16 && !per_call_ && ranges_.is_bounded(id)) return encoding(id, 16);
  Encoding finest;
  for (const Flow::Read& read : flow_.readers[id]) {
    const std::optional<Quantization>& annotation = annotations[read.node];
    const Encoding own = annotation ? annotation->input(read.operand) : Encoding();
    if (!own || flow_.is_output[id])
      return target_.has_fp16 || per_call_ || !ranges_.is_bounded(id) ? Encoding() : encoding(id, 16);
    if (own.bits > finest.bits) finest = own;
  }
  return finest;
}

Result<Roundings> Planner::plan(const Precisions& precisions, const std::set<int>& barred) const {
  const Graph& g = graph();
  DGN_LET(Annotations annotations, plan_computing_nodes(precisions));
  share_encodings(precisions, annotations);
  std::vector<Encoding> stored(g.values.size());
  for (const ValueId id : g.inputs) stored[id] = input_encoding(id, annotations);
  Roundings roundings;
  for (int index = 0; index < std::ssize(g.nodes); ++index) {
    const Node& node = g.nodes[index];
    const bool in_fp32 = precisions[site(index)].activations == Activations::kFp32;
    std::optional<Quantization>& annotation = annotations[index];
    if (flow_.follows[index] && !in_fp32 && !barred.contains(site(index)) && stored[node.inputs[0]] &&
        form(index, {Activations::kInt8, 8}))
      annotation = Quantization{{stored[node.inputs[0]]}, stored[node.inputs[0]]};
    if (annotation) stored[node.outputs[0]] = annotation->output;
    roundings.push_back({annotation ? std::make_shared<const Quantization>(std::move(*annotation)) : nullptr,
                         !annotation && !in_fp32 && target_.has_fp16 && !is_on_cpu(node)});
  }
  return roundings;
}

}  // namespace dragonet::quantize
