#include "text/reply/tools.h"

#include "text/grammar/schema_branches.h"

namespace dragonet::llm {
namespace {

const Tree* function_field(const Tree& tool, std::string_view name) {
  const Tree* function = tool.find("function");
  return (function != nullptr ? *function : tool).find(name);
}

const std::string* function_name(const Tree& tool) {
  const Tree* name = function_field(tool, "name");
  return name != nullptr ? name->as<std::string>() : nullptr;
}

Result<uint32_t> resolved_types(const Tree& parameters, std::string_view name) {
  constraint::Budget budget;
  constraint::Brancher brancher(parameters, budget);
  DGN_LET(const constraint::Branches objects, brancher.branches({&parameters}));
  uint32_t types = 0;
  for (const constraint::Branch& object : objects) {
    DGN_LET(const constraint::Branches values, brancher.branches(object.property(name, budget)));
    for (const constraint::Branch& value : values) {
      const std::optional<constraint::Constants> constants = brancher.constants(value);
      if (!constants) types |= value.types();
      for (const auto& [text, own] : constants.value_or(constraint::Constants())) types |= constraint::type_of(*own);
    }
  }
  return types;
}

}  // namespace

std::vector<Tool> tools_in(const Tree& list) {
  std::vector<Tool> tools;
  if (list.as<Tree::List>() == nullptr) return tools;
  for (const Tree& tool : *list.as<Tree::List>()) {
    const std::string* name = function_name(tool);
    const Tree* parameters = function_field(tool, "parameters");
    if (name == nullptr) continue;
    const bool has_some = parameters != nullptr && parameters->as<std::monostate>() == nullptr;
    tools.push_back({*name, has_some ? *parameters : Tree::Map{{"properties", Tree::Map()}}});
  }
  return tools;
}

bool asks_for_call(const Tree& choice) {
  const std::string* word = choice.as<std::string>();
  return word != nullptr ? *word != "auto" && *word != "none" : choice.as<std::monostate>() == nullptr;
}

Result<ToolChoice> tool_choice_from(const Tree& given, std::vector<Tool> tools) {
  const std::string* word = given.as<std::string>();
  if (!asks_for_call(given)) return ToolChoice{.forbids_calls = word != nullptr && *word == "none"};
  const std::string* name = word != nullptr ? word : function_name(given);
  DGN_REQUIRE(name != nullptr, R"(tool_choice must be "auto", "none", "required", a tool's name, or )",
              R"({"type": "function", "function": {"name": ...}})");
  DGN_REQUIRE(!tools.empty(), "tool_choice asks for a call, so give a chat with tools that have names");
  if (word == nullptr || *word != "required") std::erase_if(tools, [&](const Tool& own) { return own.name != *name; });
  DGN_REQUIRE(!tools.empty(), "tool_choice is '", *name,
              R"(', which is not "auto", "none", "required" or among tools)");
  return ToolChoice{.required = std::move(tools)};
}

uint32_t argument_types(const Tree& parameters, std::string_view name) {
  if (const Result<uint32_t> types = resolved_types(parameters, name); types.ok()) return *types;
  // A schema with a keyword that cannot be enforced may still state that the argument is a string.
  const Tree* at = &parameters;
  for (const std::string_view key : {std::string_view("properties"), name, std::string_view("type")})
    at = at != nullptr ? at->find(key) : nullptr;
  const std::string* type = at != nullptr ? at->as<std::string>() : nullptr;
  return type != nullptr && *type == "string" ? uint32_t{constraint::kString} : constraint::kAnyType;
}

}  // namespace dragonet::llm
