#include "compiler/graph/graph.h"

#include "ops/control.h"
#include "ops/dynamic.h"

namespace dragonet {

std::string describe(const Node& node) {
  const std::string_view name = ops::display_name(node.op);
  std::vector<std::string> places;
  if (!node.origin.module.empty()) places.push_back(cat("in ", node.origin.module));
  if (!node.origin.source.empty()) places.push_back(cat("at ", node.origin.source));
  return places.empty() ? std::string(name) : cat(name, " (", join(places), ")");
}

bool is_control(const Node& node) { return node.op.as<ops::Control>() != nullptr; }

ValueId Graph::add_value(Value value) {
  values.push_back(std::move(value));
  return static_cast<ValueId>(values.size() - 1);
}

ValueId Graph::add_input(const TensorType& type, bool dynamic) {
  return inputs.emplace_back(add_value({type, {}, dynamic}));
}

Result<Node> Graph::make_node(Op op, ValueIds operands, Origin origin) {
  for (const ValueId id : operands) DGN_REQUIRE(id >= 0 && id < std::ssize(values), "there is no value ", id);
  DGN_LET(const Types results, op.infer(types(operands)));
  Node node{std::move(op), std::move(operands), {}, std::move(origin)};
  const bool varies = is_dynamic(node);
  for (const TensorType& result : results) node.outputs.push_back(add_value({result, {}, varies && result.rank() > 0}));
  return node;
}

Result<ValueId> Graph::add(Op op, ValueIds operands, Origin origin) {
  DGN_REQUIRE(std::ssize(nodes) < kMaxNodes, "a graph may have at most ", kMaxNodes,
              " nodes; split the model, or write its unrolled loop with torch.while_loop");
  DGN_LET(Node node, make_node(std::move(op), std::move(operands), std::move(origin)));
  return nodes.emplace_back(std::move(node)).outputs[0];
}

bool Graph::is_dynamic(const Node& node) const {
  const auto varies = [&](ValueId id) { return is_dynamic(id); };
  return node.op.as<ops::Sized>() != nullptr || std::ranges::any_of(node.inputs, varies) ||
         std::ranges::any_of(node.outputs, varies);
}

bool Graph::is_dynamic() const {
  return std::ranges::any_of(nodes, [&](const Node& node) { return is_dynamic(node); });
}

bool Graph::is_quantized() const {
  return std::ranges::any_of(nodes, [](const Node& node) { return node.quantization != nullptr; });
}

Types Graph::types(std::span<const ValueId> ids) const {
  Types result;
  for (const ValueId id : ids) result.push_back(type(id));
  return result;
}

std::vector<int> Graph::use_counts() const {
  std::vector<int> uses(values.size());
  for (const Node& node : nodes) {
    for (const ValueId id : node.inputs) ++uses[id];
  }
  for (const ValueId id : outputs) ++uses[id];
  return uses;
}

std::vector<const Node*> producers_of(const Graph& graph) {
  std::vector<const Node*> producers(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.outputs) producers[id] = &node;
  }
  return producers;
}

std::vector<std::vector<int>> readers_of(const Graph& graph) {
  std::vector<std::vector<int>> readers(graph.values.size());
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    for (const ValueId id : graph.nodes[index].inputs) readers[id].push_back(index);
  }
  return readers;
}

Status verify(const Graph& graph) {
  std::vector<bool> defined;
  for (const Value& value : graph.values) {
    DGN_REQUIRE(!value.constant || value.constant->size() == value.type.bytes(), "a constant has the wrong size");
    defined.push_back(value.constant || value.stored);
  }
  const auto define = [&](const ValueIds& ids) -> Status {
    for (const ValueId id : ids) {
      DGN_REQUIRE(id >= 0 && id < std::ssize(defined) && !defined[id], "value ", id, " is defined twice");
      defined[id] = true;
    }
    return {};
  };
  const auto use = [&](const ValueIds& ids) -> Status {
    for (const ValueId id : ids) {
      DGN_REQUIRE(id >= 0 && id < std::ssize(defined) && defined[id], "value ", id, " is used before it is defined");
    }
    return {};
  };
  DGN_TRY(define(graph.inputs));
  for (const Node& node : graph.nodes) {
    DGN_TRY(use(node.inputs));
    DGN_TRY(define(node.outputs));
    DGN_LET(const Types results, node.op.infer(graph.types(node.inputs)));
    DGN_REQUIRE(results == graph.types(node.outputs), describe(node),
                " has output types that differ from those of its shape rule");
  }
  return use(graph.outputs);
}

Result<std::vector<Tensor>> evaluate(const Op& op, std::span<const Tensor> inputs) {
  Types types;
  std::vector<TensorView> input_views;
  for (const Tensor& input : inputs) {
    types.push_back(input.type);
    input_views.push_back(input.view());
  }
  DGN_LET(const Types results, op.infer(types));
  std::vector<Tensor> outputs;
  std::vector<TensorView> output_views;
  for (const TensorType& type : results) {
    DGN_LET(const Tensor output, Tensor::allocate(type));
    output_views.push_back(outputs.emplace_back(output).view());
  }
  DGN_TRY(op.evaluate(input_views, output_views));
  return outputs;
}

Result<Tensor> transformed(const Tensor& input, const Op& op) {
  DGN_LET(const auto outputs, evaluate(op, {&input, 1}));
  return outputs[0];
}

}  // namespace dragonet
