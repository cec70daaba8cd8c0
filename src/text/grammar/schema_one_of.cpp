// Proves that no value can satisfy two options of a oneOf, which is then equivalent to an anyOf.
#include <algorithm>

#include "text/grammar/schema_branches.h"

namespace dragonet::llm::constraint {

Status Brancher::expect_exclusive(const Tree& schema, const Branches& earlier, const Branches& later, int depth) {
  for (const Branch& a : earlier) {
    for (const Branch& b : later) {
      if (!excludes(a, b, depth)) {
        return at(schema, cannot_enforce("a 'oneOf' whose options may overlap",
                                         "use 'anyOf', or give each option its own type or a required constant"));
      }
    }
  }
  return {};
}

bool Brancher::Outline::excludes(const Outline& other, Budget& budget) const {
  if ((types & other.types) == 0) return true;
  if (!values || !other.values || !budget.spend(values->size())) return false;
  return std::ranges::none_of(*values, [&](const std::string& value) { return other.values->contains(value); });
}

Brancher::Outline Brancher::outline(const Branches& branches) {
  Outline result = {0, std::set<std::string>()};
  for (const Branch& branch : branches) {
    const std::optional<Constants> values = constants(branch);
    if (!values) {
      result = {result.types | branch.types()};
      continue;
    }
    for (const auto& [text, value] : *values) {
      // A validator treats a real this large as an integer.
      result.types |= type_of(*value) == kReal && text.find("e+") != text.npos ? kReal | kInteger : type_of(*value);
      if (result.values) result.values->insert(text);
    }
  }
  return result;
}

const Brancher::Outline& Brancher::property_outline(const Branch& branch, const std::string& name, int depth) {
  const Schemas schemas = branch.property(name, budget_);
  if (!property_outlines_.contains(schemas)) {
    // A property that refers back to the union under check gives no information.
    const Result<Branches> values = all_of(schemas, depth);
    property_outlines_[schemas] = values.ok() ? outline(*values) : Outline{kAnyType};
  }
  return property_outlines_[schemas];
}

bool Brancher::excludes(const Branch& a, const Branch& b, int depth) {
  if (!budget_.spend(a.cost() + b.cost())) return false;
  for (const Branch* branch : {&a, &b}) {
    if (!branch_outlines_.contains(branch->terms)) branch_outlines_[branch->terms] = outline({*branch});
  }
  const Outline& left = branch_outlines_[a.terms];
  const Outline& right = branch_outlines_[b.terms];
  if (left.excludes(right, budget_)) return true;
  if ((left.types & right.types) != kObject) return false;
  // A value that satisfied both branches would have every property that either requires.
  for (const Branch* branch : {&a, &b}) {
    for (const Tree* names : branch->all("required")) {
      for (const Tree& name : *names->as<Tree::List>()) {
        if (budget_.is_spent()) return false;
        const std::string& key = *name.as<std::string>();
        // A validator does not require a discriminator, so it separates the options only if both branches were made to
        // require it.
        const auto made = discriminators_.find(key);
        const auto has_made = [&](const Branch& one) { return std::ranges::count(one.terms, &made->second) > 0; };
        if (made != discriminators_.end() && names == made->second.find("required") && has_made(a) != has_made(b))
          continue;
        if (property_outline(a, key, depth).excludes(property_outline(b, key, depth), budget_)) return true;
      }
    }
  }
  return false;
}

}  // namespace dragonet::llm::constraint
