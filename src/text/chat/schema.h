// What a file holds of a chat template.
#pragma once

#include "base/tree.h"

namespace dragonet::llm {

// What Python knows of Unicode, which a template's string methods and its printing follow.
struct Characters {
  // Each set is the code points at which it starts and stops, in turn.
  std::vector<int32_t> printable, letters, digits, numerals, lower, upper, cased, case_ignorable;
  // Each mapping is, in order, a character and the three that it becomes, padded with 0. The last has only the
  // characters whose title case is not their upper case.
  std::vector<int32_t> to_lower, to_upper, to_title;

  void fields(auto& field) {
    field("printable", printable);
    field("letters", letters);
    field("digits", digits);
    field("numerals", numerals);
    field("lower", lower);
    field("upper", upper);
    field("cased", cased);
    field("case_ignorable", case_ignorable);
    field("to_lower", to_lower);
    field("to_upper", to_upper);
    field("to_title", to_title);
  }
};

struct TemplateData {
  std::string code;  // Its syntax tree as JSON, as syntax.h describes.
  Tree variables;    // The checkpoint's own, such as `bos_token`.
  Characters characters;
  bool needs_parts = false;  // It takes a message's content only as a list of parts, so a text is given as one.

  void fields(auto& field) {
    field("code", code);
    field("variables", variables);
    field("characters", characters);
    field("needs_parts", needs_parts);
  }
};

}  // namespace dragonet::llm
