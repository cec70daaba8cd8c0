#include "format/migrate.h"

namespace dragonet {
namespace {

// A build that runs no language model leaves out their migration, which takes 7 KB.
#if defined(DRAGONET_CPU) || defined(DRAGONET_LLM)
constexpr bool kRunsLanguageModels = true;
#else
constexpr bool kRunsLanguageModels = false;
#endif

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

// In version 1, `layers` looks up the embeddings itself, so the added `embed` method is the identity on a token.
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

// Version 1 stored `joints`: the separator that its template wrote between each pair of roles, and how the messages on
// either side were trimmed. This template, in the form of text/chat/syntax.h, renders a chat from those separators.
constexpr const char* kTemplateOfJoints =
    // `last` holds the message before the separator. The roles "start" and "reply" stand for the prompt's two ends.
    R"(["write",["set",["name","last"],["call",["name","namespace"],["keyword","role","start"],["keyword","text",""]]],)"
    R"(["for",["name","m"],["binary",["name","messages"],"+",)"
    R"(["if",["name","add_generation_prompt"],["list",["dict","role","reply","content",""]],["list"]]],true,["write",)"
    R"(["set",["name","role"],["item",["name","m"],"role"]],["set",["name","text"],["item",["name","last"],"text"]],)"
    R"(["set",["name","j"],["filter","first",["filter","selectattr",["filter","selectattr",["name","joints"],)"
    R"("from","==",["item",["name","last"],"role"]],"to","==",["name","role"]]]],)"
    // What version 1 could not express is refused.
    R"(["if",["or",["not",["name","j"]],["name","tools"],["item",["name","m"],"tool_calls"],)"
    R"(["not",["test","string",["item",["name","m"],"content"]]]],["call",["name","raise_exception"],)"
    R"(["binary","this file takes no tools, and only texts of 'system', 'user' and 'assistant' in turn, )"
    R"(but met the role '","~",["name","role"],"~","'; compile the model again"]]],)"
    // The earlier message is stripped of its reasoning and trailing white space, and written before the separator.
    R"(["set",["name","cut"],["item",["name","j"],"drops_through"]],)"
    R"(["if",["and",["name","cut"],["compare",["name","cut"],"in",["name","text"]]],["set",["name","text"],)"
    R"(["call",["item",["item",["call",["item",["name","text"],"rpartition"],["name","cut"]],2],"lstrip"],"\n"]]],)"
    R"(["if",["item",["name","j"],"trims_before"],["set",["name","text"],["call",["item",["name","text"],"rstrip"]]]],)"
    R"(["if",["item",["name","last"],"trims"],["call",["item",["name","text"],"lstrip"]],["name","text"]],)"
    R"(["item",["name","j"],"text"],["set",["attribute",["name","last"],"role"],["name","role"]],)"
    R"(["set",["attribute",["name","last"],"text"],["item",["name","m"],"content"]],)"
    R"(["set",["attribute",["name","last"],"trims"],["item",["name","j"],"trims_after"]]],["write"]],)"
    // No separator follows a reply that has been begun.
    R"(["set",["name","text"],["item",["name","last"],"text"]],)"
    R"(["if",["item",["name","last"],"trims"],["call",["item",["name","text"],"lstrip"]],["name","text"]]])";

void follow_joints_with_template(Tree& model) {
  Tree::Map entries = *model.as<Tree::Map>();
  for (auto& [key, value] : entries) {
    if (key != "chat" || value.as<Tree::List>() == nullptr || value.as<Tree::List>()->empty()) continue;
    value = Tree::List{Tree::Map{{"code", kTemplateOfJoints}, {"variables", Tree::Map{{"joints", value}}}}};
  }
  model = std::move(entries);
}

}  // namespace

void migrate(uint32_t version, schema::Program& program) {
  if (version > 1) return;
  for (schema::Variant& variant : program.variants) {
    for (schema::BackendData& backend : variant.backends) list_only_context(backend.data);
  }
  if (!kRunsLanguageModels || program.language_model.as<Tree::Map>() == nullptr) return;
  add_embed_method(program);
  follow_joints_with_template(program.language_model);
}

}  // namespace dragonet
