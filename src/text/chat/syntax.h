// A template's syntax tree. In JSON, a constant is written as itself, and any other node is a list of its form's name
// and its operands. A statement is an expression whose value is undefined, and so writes nothing.
#pragma once

#include "text/chat/value.h"

namespace dragonet::llm::jinja {

enum class Form : uint8_t {
  kConstant,
  kUndefined,
  kName,       // name
  kList,       // item...
  kTuple,      // item...
  kDict,       // (key, value)...
  kAttribute,  // object, name
  kItem,       // object, key
  kSlice,      // object, start, stop, step
  kCall,       // function, argument...
  kFilter,     // name, argument...
  kTest,       // name, argument...
  kKeyword,    // name, value: an argument by name, or a parameter with a default.
  kSpread,     // value, whether it is a dict: arguments after * or **.
  kBinary,     // value, (operator, value)..., from the left.
  kCompare,    // value, (operator, value)...
  kAnd,        // value...
  kOr,         // value...
  kNot,        // value
  kNegative,   // value
  kIf,         // (condition, value)..., and perhaps a last value.
  kWrite,      // value...
  kCapture,    // body: evaluates to the text that the body writes, in a new scope.
  kWith,       // target, value, body
  kSet,        // target, value. A target is a name, a tuple of targets, or a namespace's attribute.
  kFor,        // target, items, condition, body, else
  kMacro,      // body, parameter...
  kBreak,
  kContinue,
};

struct Node {
  Form form = Form::kConstant;
  Value constant;
  std::vector<Node> operands;
};

// `code` is untrusted. Each node of the result has at least the operands that its form reads.
Result<Node> read_syntax(std::string_view code);

}  // namespace dragonet::llm::jinja
