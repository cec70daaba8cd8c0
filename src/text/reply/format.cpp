#include "text/reply/format.h"

namespace dragonet::llm {

ReplyFormat reply_format_of(std::string_view code) {
  using enum CallSyntax;
  const auto has = [&](std::string_view text) { return code.find(text) != std::string_view::npos; };
  ReplyFormat format;
  if (has("<|tool_call>")) {
    format = {kGemma, "<|tool_call>", "<tool_call|>", "call:", "", "<|\"|>"};
  } else if (has("<start_function_call>")) {
    format = {kGemma, "<start_function_call>", "<end_function_call>", "call:", "", "<escape>"};
  } else if (has("<tool_call>") && has("<function=")) {
    format = {kXml, "<tool_call>", "</tool_call>", "\n<function=", "</function>\n"};
  } else if (has("<tool_call>") && !has("<arg_key>")) {
    format = {kJson, "<tool_call>", "</tool_call>", "\n{\"name\": ", "}\n"};
  } else if (has("<|tool_call_start|>") || has("<|tool_list_start|>") || has("List of tools: ")) {
    format = {kPython, "<|tool_call_start|>", "<|tool_call_end|>", "[", ")]"};
  } else if (has("<|start_header_id|>") || has(R"(\"parameters\": )")) {
    format = {kBareJson, "", "", "{\"name\": ", "}"};
  } else if (has("<start_of_turn>")) {
    // Gemma 2 and 3 have no tools in their templates, and call those that a message describes in a block of code.
    format = {kPython, "```tool_code", "```", "\n", ")\n"};
  }
  if (has("<channel|>")) {
    format.thought_open = "<|channel>thought";
    format.thought_close = "<channel|>";
  }
  format.template_has_thoughts = has(format.thought_open) || has(format.thought_close);
  format.template_has_calls = has("tool_calls");
  return format;
}

}  // namespace dragonet::llm
