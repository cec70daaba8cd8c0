#include "ops/dynamic.h"

#include "ops/custom.h"

namespace dragonet::ops {

Result<Types> Size::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  DGN_TRY(expect_axis(axis, inputs[0]));
  return Types{{DType::kInt64, {}}};
}

Status Size::evaluate(Views inputs, Views outputs) const {
  outputs[0].set_integer(0, inputs[0].shape()[axis]);
  return {};
}

Result<Op> Sized::resolve(std::span<const int64_t> values) const {
  const auto* stored = attributes.as<Tree::Map>();
  DGN_REQUIRE(stored != nullptr && op != name(),
              "a sized operator must wrap another kind of operator, with a map of attributes");
  Tree::Map fields = *stored;
  for (size_t i = 0; i < values.size(); ++i) {
    const auto& [attribute, index] = bindings[i];
    const auto field = std::ranges::find(fields, attribute, &Tree::Entry::key);
    DGN_REQUIRE(field != fields.end(), op, " has no attribute '", attribute, "'");
    if (index < 0) {
      field->value = values[i];
      continue;
    }
    const auto* list = field->value.as<Tree::List>();
    DGN_REQUIRE(list != nullptr && index < std::ssize(*list), "'", attribute, "' has no item ", index);
    Tree::List items = *list;
    items[index] = values[i];
    field->value = std::move(items);
  }
  return OpRegistry::instance().make(op, fields);
}

Result<Types> Sized::infer(TypeList inputs) const {
  DGN_REQUIRE(inputs.size() >= bindings.size(), "each of the ", bindings.size(),
              " bindings needs an input for its size");
  for (const TensorType& size : inputs.last(bindings.size())) {
    DGN_REQUIRE((size == TensorType{DType::kInt64, {}}), "a size must be an int64 scalar, not ", size);
  }
  DGN_LET(const Op example, resolve({}));
  return example.infer(inputs.first(inputs.size() - bindings.size()));
}

Status Sized::evaluate(Views /*inputs*/, Views /*outputs*/) {
  return invalid("a sized operator must be resolved with its sizes before it runs");
}

Result<Types> Assert::infer(TypeList inputs) {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  DGN_REQUIRE(inputs[0].elements() == 1, "the condition must have exactly one element");
  return Types{inputs[0]};
}

Status Assert::evaluate(Views inputs, Views outputs) const {
  DGN_REQUIRE(inputs[0].get(0) != 0, "these inputs fail a check in the model: ", message);
  convert(inputs[0], outputs[0]);
  return {};
}

std::string_view display_name(const Op& op) {
  if (const auto* custom = op.as<Custom>()) return custom->kernel;
  const auto* sized = op.as<Sized>();
  if (sized == nullptr) return op.name();
  const Tree* kernel = sized->attributes.find("kernel");
  return kernel != nullptr && kernel->as<std::string>() != nullptr ? *kernel->as<std::string>() : sized->op;
}

void add_dynamic(OpRegistry& registry) {
  registry.add<Size>();
  registry.add<Sized>();
  registry.add<Assert>();
}

}  // namespace dragonet::ops
