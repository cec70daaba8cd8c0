// How a model marks its reasoning ("thoughts") and its tool calls.
#pragma once

#include <string_view>

namespace dragonet::llm {

enum class CallSyntax {
  kNone,
  kJson,      // {"name": "f", "arguments": {"a": "x"}}
  kBareJson,  // The same with "parameters", as the whole answer and with no markers.
  kXml,       // <function=f><parameter=a>x</parameter></function>
  kPython,    // f(a="x")
  kGemma,     // call:f{a:x}, where the text x lies between two of `quote`.
};

// Any of these characters ends an unquoted name.
inline constexpr std::string_view kWordEnds = " \t\r\n=:,;<>(){}[]\"'";

struct ReplyFormat {
  CallSyntax syntax = CallSyntax::kNone;
  std::string_view call_open, call_close;
  // The model writes these just inside the markers, before the tool's name and after the arguments.
  std::string_view before_name, after_arguments;
  std::string_view quote;
  std::string_view thought_open = "<think>", thought_close = "</think>";
  bool template_has_thoughts = false;
  bool template_has_calls = false;  // The template renders a message's `tool_calls`, and not only its content.
};

// Finds the format from the markers that a chat template writes. `code` is the template's stored form.
ReplyFormat reply_format_of(std::string_view code);

}  // namespace dragonet::llm
