#include "compiler/graph/rewriter.h"

namespace dragonet {

Rewriter::Rewriter(Graph& graph) : graph_(graph), uses_(graph.use_counts()) { track_new_values(); }

Status Rewriter::run(Graph& graph, std::string_view pass, const Rule& rule) {
  Rewriter rewriter(graph);
  for (Node& node : std::exchange(graph.nodes, {})) DGN_TRY(rewriter.visit(std::move(node), rule));
  for (std::optional<Node>& node : rewriter.kept_) {
    if (node) graph.nodes.push_back(std::move(*node));
  }
  for (ValueId& id : graph.outputs) id = rewriter.renamed_[id];
  const Status status = verify(graph);
  if (status.ok()) return {};
  return fail(ErrorCode::kInternal, "the pass '", pass, "' broke the graph (", status.error().message(),
              "); this is a bug in Dragonet, so please report it");
}

Status Rewriter::visit(Node node, const Rule& rule) {
  for (ValueId& id : node.inputs) id = renamed_[id];
  current_ = &node;
  replacements_.clear();
  if (!is_unused(node)) {
    if (const Status status = rule(*this, node); !status.ok()) return status.error().within(describe(node));
    if (replacements_.empty()) {
      keep(std::move(node));
      return {};
    }
  }
  for (size_t i = 0; i < replacements_.size(); ++i) {
    renamed_[node.outputs[i]] = replacements_[i];
    // The front end may know that a shape is fixed though its inputs' are not.
    if (producer(replacements_[i]) != nullptr)
      graph_.values[replacements_[i]].dynamic &= graph_.is_dynamic(node.outputs[i]);
    uses_[replacements_[i]] += std::exchange(uses_[node.outputs[i]], 0);
  }
  release(std::move(node.inputs));
  return {};
}

void Rewriter::track_new_values() {
  uses_.resize(graph_.values.size());
  producers_.resize(graph_.values.size(), -1);
  while (renamed_.size() < graph_.values.size()) renamed_.push_back(static_cast<ValueId>(renamed_.size()));
}

bool Rewriter::is_unused(const Node& node) const {
  return node.op.effect() != Effect::kChecks &&
         std::ranges::all_of(node.outputs, [&](ValueId id) { return uses_[id] == 0; });
}

void Rewriter::keep(Node node) {
  for (const ValueId id : node.outputs) producers_[id] = static_cast<int>(kept_.size());
  kept_.emplace_back(std::move(node));
}

void Rewriter::release(ValueIds values) {
  while (!values.empty()) {
    const ValueId id = values.back();
    values.pop_back();
    if (--uses_[id] > 0) continue;
    graph_.values[id].constant.reset();
    if (const Node* source = producer(id); source != nullptr && is_unused(*source)) {
      values.insert(values.end(), source->inputs.begin(), source->inputs.end());
      kept_[producers_[id]].reset();
    }
  }
}

const Node* Rewriter::producer(ValueId id) const {
  if (producers_[id] < 0) return nullptr;
  const std::optional<Node>& node = kept_[producers_[id]];
  return node ? &*node : nullptr;
}

ValueId Rewriter::constant(const Tensor& tensor) {
  const ValueId id = graph_.add_constant(tensor);
  track_new_values();
  return id;
}

Result<ValueId> Rewriter::filled(const TensorType& type, double value) {
  DGN_LET(const Tensor tensor, Tensor::allocate(type));
  for (int64_t i = 0; i < type.elements(); ++i) tensor.view().set(i, value);
  return constant(tensor);
}

Result<ValueId> Rewriter::emit(Op op, ValueIds inputs, const Node* like) {
  DGN_LET(Node node, graph_.make_node(std::move(op), std::move(inputs), (like != nullptr ? like : current_)->origin));
  if (like != nullptr) {
    node.quantization = like->quantization;
    node.safeguards = like->safeguards;
  }
  track_new_values();
  for (const ValueId id : node.inputs) ++uses_[id];
  emitted_ = node.outputs;
  keep(std::move(node));
  return emitted_[0];
}

Status Rewriter::replace(ValueIds values) {
  if (graph_.types(values) != graph_.types(current_->outputs)) {
    return fail(ErrorCode::kInternal,
                "a rewrite changed the type of its result; this is a bug in Dragonet, so please report it");
  }
  replacements_ = std::move(values);
  return {};
}

Status Rewriter::replace(Op op, ValueIds inputs, const Node* like) {
  DGN_TRY(emit(std::move(op), std::move(inputs), like));
  return replace(emitted_);
}

}  // namespace dragonet
