// Resolves a JSON schema's $ref, allOf, anyOf, oneOf, enum and const.
#pragma once

#include <map>
#include <set>

#include "text/grammar/automaton.h"
#include "text/grammar/schema_keywords.h"

namespace dragonet::llm::constraint {

using Schemas = std::vector<const Tree*>;

// One way to satisfy a schema: a value satisfies all of `terms`, in which only their own keywords are left to apply.
struct Branch {
  Schemas terms;

  // What it takes to look up a few keywords.
  size_t cost() const;
  uint32_t types() const;
  // The values of `keyword` in the terms that have it.
  Schemas all(std::string_view keyword) const;
  // The schemas that `properties` gives for `name`.
  Schemas property(std::string_view name, Budget& budget) const;
  // The tightest of a count, such as minItems.
  int32_t least(std::string_view keyword) const;
  int32_t most(std::string_view keyword) const;
};

using Branches = std::vector<Branch>;
// By a text that is the same for equal values.
using Constants = std::map<std::string, const Tree*>;

class Brancher {
 public:
  Brancher(const Tree& root, Budget& budget) : root_(root), budget_(budget) {}

  // Returns the ways to satisfy all of `schemas`.
  Result<Branches> branches(const Schemas& schemas) { return all_of(schemas, 0); }
  // Returns the values that every enum and const of the branch has, or nothing if it has neither.
  std::optional<Constants> constants(const Branch& branch);
  // Returns a schema of an array or an object that allows only `value`, with no const at its top.
  const Tree* shape_of(const Tree& value);
  // Adds to an error where in the schema `part` is.
  Error at(const Tree& part, const Error& error) const;

 private:
  // What tells two branches apart.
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
  std::set<const Tree*> open_;  // Those that are being expanded.
  std::map<Schemas, Outline> branch_outlines_, property_outlines_;
  std::map<const Tree*, Tree> shapes_;
  std::map<std::string, Tree> discriminators_;  // For each name, a term that requires it.
};

}  // namespace dragonet::llm::constraint
