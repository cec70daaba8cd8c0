// Exposes the structured-output engine without a model, for its tests and its benchmark.
#include "base/json.h"
#include "convert.h"
#include "text/constraint/matcher.h"
#include "text/grammar/json_schema.h"

namespace dragonet::python {
namespace {

namespace constraint = llm::constraint;

// A part is {"literal": text}, {"regex": text}, {"token": id}, {"json_schema": schema}, {"sequence": parts} or
// {"choice": parts}.
constraint::RuleId add_grammar_part(constraint::Grammar& grammar, const Tree& part) {
  if (const Tree* text = part.find("literal")) return unwrap(grammar.literal(unwrap(parse<std::string>(*text))));
  if (const Tree* text = part.find("regex")) return unwrap(grammar.regex(unwrap(parse<std::string>(*text))));
  if (const Tree* token = part.find("token")) return grammar.token(unwrap(parse<llm::Token>(*token)));
  if (const Tree* schema = part.find("json_schema")) return unwrap(constraint::add_json_schema(grammar, *schema));
  const Tree* choices = part.find("choice");
  const Tree* list = choices != nullptr ? choices : part.find("sequence");
  if (list == nullptr || list->as<Tree::List>() == nullptr) throw Failure("a part of the grammar is of no known kind");
  std::vector<constraint::RuleId> parts;
  for (const Tree& item : *list->as<Tree::List>()) parts.push_back(add_grammar_part(grammar, item));
  return choices != nullptr ? grammar.choice(parts) : grammar.sequence(parts);
}

}  // namespace

void bind_constraints(nb::module_& module) {
  using constraint::Constraints;
  using constraint::Matcher;
  nb::class_<Matcher>(module, "Matcher")
      .def("may_end", &Matcher::may_end)
      .def("must_end", &Matcher::must_end)
      .def("mask",
           [](Matcher& self, const nb::ndarray<float, nb::ndim<1>, nb::c_contig, nb::device::cpu>& logits) {
             self.mask({logits.data(), logits.size()});
           })
      .def("accept", [](Matcher& self, llm::Token token) { unwrap(self.accept(token)); })
      .def("copy", [](const Matcher& self) { return self; }, nb::keep_alive<0, 1>());
  nb::class_<Constraints>(module, "Constraints")
      .def(nb::init<const llm::Tokenizer&, uint32_t, llm::Tokens>(), nb::keep_alive<1, 2>())
      .def(
          "json_schema",
          [](Constraints& self, const std::string& text, bool drops_space) {
            return Matcher(unwrap(self.json_schema(text)), drops_space);
          },
          nb::keep_alive<0, 1>())
      .def(
          "regex",
          [](Constraints& self, const std::string& text, bool drops_space) {
            return Matcher(unwrap(self.regex(text)), drops_space);
          },
          nb::keep_alive<0, 1>())
      .def(
          "grammar",
          [](Constraints& self, nb::handle root, bool drops_space) {
            const Tree tree = tree_from(root);
            const auto build = [&](constraint::Grammar& grammar) { return add_grammar_part(grammar, tree); };
            return Matcher(unwrap(self.custom(to_json(tree), build)), drops_space);
          },
          nb::keep_alive<0, 1>());
}

}  // namespace dragonet::python
