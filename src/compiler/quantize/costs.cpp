#include "compiler/quantize/costs.h"

#include <bit>

#include "compiler/graph/layers.h"

namespace dragonet::quantize {
namespace {

bool has_weight(const Op& op) { return is_layer(op) || is_routed(op); }

}  // namespace

Costs::Costs(const Planner& planner)
    : planner_(planner), target_(planner.samples().tracer().target), model_(target_.first_choice().cost_model()) {
  for (int node = 0; node < std::ssize(planner.graph().nodes); ++node)
    has_integer_form_.push_back(planner.form(node, {Activations::kInt16, 8}).has_value());
}

Activations Costs::arithmetic(int node, const Precisions& precisions) const {
  const Activations asked = precisions[planner_.site(node)].activations;
  return has_integer_form_[node] ? asked : std::max(asked, target_.has_fp16 ? Activations::kFp16 : Activations::kFp32);
}

double Costs::of_node(int node, const Precisions& precisions) const {
  const Graph& graph = planner_.graph();
  const Node& own = graph.nodes[node];
  const Activations kind = arithmetic(node, precisions);
  const double rate = model_.rates[static_cast<size_t>(kind)];
  const double elements = model_.element * static_cast<double>(graph.type(own.outputs[0]).elements());
  const double work = rate * (graph.work(own) + elements);
  if (!has_weight(own.op)) return work;
  const int64_t bits = kind <= Activations::kInt16 ? precisions[planner_.site(node)].weight_bits
                                                   : (kind == Activations::kFp16 ? 16 : 32);
  return work + model_.weight_byte * static_cast<double>(graph.type(own.inputs[ops::kWeight]).elements() * bits) / 8;
}

double Costs::of_conversions(ValueId root, const Precisions& precisions) const {
  const Graph& graph = planner_.graph();
  if (graph.is_constant(root) || !is_float(graph.type(root).dtype)) return 0;
  const auto bit = [&](int node) { return 1U << static_cast<unsigned>(arithmetic(node, precisions)); };
  unsigned kinds = planner_.flow().producer[root] >= 0 ? bit(planner_.flow().producer[root]) : 0;
  for (const Flow::Read& read : planner_.flow().readers[root]) kinds |= bit(read.node);
  if (std::popcount(kinds) <= 1) return 0;
  const bool leaves = (kinds >> static_cast<unsigned>(Activations::kFp32)) != 0;
  // A conversion reads one width and writes the other.
  return (std::popcount(kinds) - 1) * 2 * model_.element * static_cast<double>(graph.type(root).elements()) +
         (leaves ? model_.trip : 0);
}

double Costs::around(std::span<const int> nodes, const Precisions& precisions) const {
  double total = 0;
  std::set<ValueId> roots;
  for (const int node : nodes) {
    total += of_node(node, precisions);
    const Node& own = planner_.graph().nodes[node];
    for (const ValueIds* ids : {&own.inputs, &own.outputs}) {
      for (const ValueId id : *ids) roots.insert(planner_.flow().root[id]);
    }
  }
  for (const ValueId root : roots) total += of_conversions(root, precisions);
  return total;
}

void Costs::avoid_needless_conversions(Precisions& precisions, const std::set<int>& pinned) const {
  for (int node = 0; node < std::ssize(has_integer_form_) && target_.has_fp16; ++node) {
    Precision& own = precisions[planner_.site(node)];
    if (!own.is_integer() || planner_.flow().follows[node] || has_weight(planner_.graph().nodes[node].op) ||
        pinned.contains(planner_.site(node)))
      continue;
    const double before = around({&node, 1}, precisions);
    const Precision asked = std::exchange(own, {Activations::kFp16});
    if (around({&node, 1}, precisions) >= before) own = asked;
  }
}

}  // namespace dragonet::quantize
