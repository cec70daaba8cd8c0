// Resolves a JSON schema's $ref, allOf, anyOf, oneOf, enum and const.
#pragma once

#include <map>
#include <set>

#include "text/grammar/automaton.h"
#include "text/grammar/schema_keywords.h"

namespace dragonet::llm::constraint {

using Schemas = std::vector<const Tree*>;

// One way to satisfy a schema: a value must satisfy all of `terms`. Their $ref, allOf, anyOf and oneOf have already
// been expanded, so only their other keywords apply.
struct Branch {
  Schemas terms;

  // Returns the budget that looking up a few keywords takes.
  size_t cost() const;
  uint32_t types() const;
  // Returns the values of `keyword` in the terms that have it.
  Schemas all(std::string_view keyword) const;
  // Returns the schemas that `properties` gives for `name`.
  Schemas property(std::string_view name, Budget& budget) const;
  // These return the tightest of the terms' counts for a keyword such as minItems or maxItems.
  int32_t least(std::string_view keyword) const;
  int32_t most(std::string_view keyword) const;
};

using Branches = std::vector<Branch>;
// Values, keyed by a canonical text that is the same for equal values.
using Constants = std::map<std::string, const Tree*>;

// Expands schemas into branches.
class Brancher {
 public:
  Brancher(const Tree& root, Budget& budget) : root_(root), budget_(budget) {}

  // Returns the ways to satisfy all of `schemas`.
  Result<Branches> branches(const Schemas& schemas) { return all_of(schemas, 0); }
  // Returns the values that every enum and const of the branch has, or nothing if it has neither.
  std::optional<Constants> constants(const Branch& branch);
  // Returns a schema of an array or an object that allows only `value`, with no const at its top.
  const Tree* shape_of(const Tree& value);
  // Prefixes an error with the path of `part` in the schema.
  Error at(const Tree& part, const Error& error) const;

 private:
  // A summary of a branch's possible values, which can prove that two branches are disjoint.
  struct Outline {
    uint32_t types = 0;
    std::optional<std::set<std::string>> values;

    bool excludes(const Outline& other, Budget& budget) const;
  };

  Result<Branches> all_of(const Schemas& schemas, int depth);
  Result<Branches> expand(const Tree& schema, int depth);
  Result<Branches> any_of(const Tree& schema, const Tree::Entry& options, int depth);
  Result<Branches> both(const Branches& a, const Branches& b);
  Status expect_exclusive(const Tree& schema, const Branches& earlier, const Branches& later, int depth);
  Result<const Tree*> resolve(std::string_view reference);
  Outline outline(const Branches& branches);
  bool excludes(const Branch& a, const Branch& b, int depth);
  const Outline& property_outline(const Branch& branch, const std::string& name, int depth);

  const Tree& root_;
  Budget& budget_;
  std::map<const Tree*, Branches> expanded_;
  std::set<const Tree*> open_;  // The schemas that are being expanded, to detect cycles.
  std::map<Schemas, Outline> branch_outlines_, property_outlines_;
  std::map<const Tree*, Tree> shapes_;
  std::map<std::string, Tree> discriminators_;  // For each name, a term that requires it.
};

// Returns a text that two values share exactly if they are equal as JSON, whatever the order of their keys.
std::string canonical_text(const Tree& value);

}  // namespace dragonet::llm::constraint
