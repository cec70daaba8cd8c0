// The stored form of a chat template.
#pragma once

#include "base/tree.h"

namespace dragonet::llm {

// Python's Unicode tables, which a template's string methods and printing follow.
struct Characters {
  // Each set lists the code points at which its ranges start and stop, alternately.
  std::vector<int32_t> printable, letters, digits, numerals, lower, upper, cased, case_ignorable;
  // Each mapping is a sorted list of four numbers: a character, and up to three that replace it, padded with 0.
  // `to_title` has only the characters whose title case differs from their upper case.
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
  Tree variables;    // The checkpoint's variables, such as `bos_token`.
  Characters characters;
  bool needs_parts = false;  // The template takes content only as a list of parts, so a string is wrapped in one.

  void fields(auto& field) {
    field("code", code);
    field("variables", variables);
    field("characters", characters);
    field("needs_parts", needs_parts);
  }
};

}  // namespace dragonet::llm
