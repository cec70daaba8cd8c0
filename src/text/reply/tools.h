// The tools of a chat, and which of them a reply must call.
#pragma once

#include "base/result.h"
#include "base/tree.h"

namespace dragonet::llm {

struct Tool {
  std::string name;
  Tree parameters;  // A JSON schema.
};

// Each item of `list` is a function's schema, by itself or under "function". An item without a name is skipped.
std::vector<Tool> tools_in(const Tree& list);

struct ToolChoice {
  bool forbids_calls = false;
  std::vector<Tool> required;  // If it is not empty, the reply is a call of one of these.
};

// `given` is null, "auto", "none", "required", a tool's name, or {"type": "function", "function": {"name": ...}}.
Result<ToolChoice> tool_choice_from(const Tree& given, std::vector<Tool> tools);
bool asks_for_call(const Tree& choice);

// Returns the JsonType bits of every value that the argument may have, and perhaps more.
uint32_t argument_types(const Tree& parameters, std::string_view name);

}  // namespace dragonet::llm
