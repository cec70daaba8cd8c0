#include "format/migrate.h"

namespace dragonet {
namespace {

// Version 1 could name the NPU's only binary as `context`, in place of a list of `contexts`.
void list_only_context(Tree& data) {
  if (data.find("context") == nullptr) return;
  Tree::Map entries;
  Tree::List contexts;
  for (const auto& [key, value] : *data.as<Tree::Map>()) {
    const auto* binary = value.as<int64_t>();
    if (key != "context") entries.push_back({key, value});
    if (key == "context" && binary != nullptr && *binary >= 0) contexts.emplace_back(Tree::Map{{"binary", value}});
  }
  if (!contexts.empty()) entries.push_back({"contexts", std::move(contexts)});
  data = std::move(entries);
}

// The `layers` of version 1 look their tokens up themselves, so the embedding of a token is that token.
void add_embed_method(schema::Program& program) {
  const TensorType token{DType::kInt64, {1}};
  for (schema::Variant& variant : program.variants) {
    schema::Plan& plan = variant.plans.emplace_back();
    plan.method = static_cast<int32_t>(program.methods.size());
    plan.slots.push_back({token, Home::kInput});
    plan.outputs.push_back(0);
  }
  const Tree tensor = Tree::Map{{"kind", "tensor"}};
  const Tree inputs = Tree::Map{{"kind", "dict"}, {"keys", Tree::List{"token"}}, {"items", Tree::List{tensor}}};
  program.methods.push_back(
      {"embed", {{"token", token}}, {{"output", token}}, Tree::Map{{"inputs", inputs}, {"outputs", tensor}}});
}

}  // namespace

void migrate(uint32_t version, schema::Program& program) {
  if (version > 1) return;
  for (schema::Variant& variant : program.variants) {
    for (schema::BackendData& backend : variant.backends) list_only_context(backend.data);
  }
  if (program.language_model.as<Tree::Map>() != nullptr) add_embed_method(program);
}

}  // namespace dragonet
