#include "text/grammar/schema_branches.h"

#include <algorithm>
#include <charconv>

#include "base/json.h"
#include "base/limits.h"

namespace dragonet::llm::constraint {
namespace {

std::optional<std::string> path_to(const Tree& part, const Tree& tree) {
  if (&part == &tree) return "";
  if (const auto* map = tree.as<Tree::Map>()) {
    for (const auto& [key, item] : *map) {
      if (const auto rest = path_to(part, item)) return cat("/", key, *rest);
    }
  }
  const auto* list = tree.as<Tree::List>();
  for (size_t i = 0; list != nullptr && i < list->size(); ++i) {
    if (const auto rest = path_to(part, (*list)[i])) return cat("/", i, *rest);
  }
  return std::nullopt;
}

// Undoes the escapes of a URI, and those of a JSON pointer.
std::string pointer_key(std::string_view text) {
  std::string key;
  for (size_t i = 0; i < text.size(); ++i) {
    const std::string_view rest = text.substr(i + 1, 2);
    uint8_t byte = text[i];
    if (byte == '%' && std::from_chars(rest.data(), rest.data() + rest.size(), byte, 16).ptr == rest.data() + 2) {
      i += 2;
    } else if (byte == '~' && (rest.starts_with('0') || rest.starts_with('1'))) {
      byte = text[++i] == '0' ? '~' : '/';
    }
    key += static_cast<char>(byte);
  }
  return key;
}

// A bare $ref adds no term, so that all references to one schema share its rules.
Branch own_branch(const Tree& schema) {
  return std::ranges::any_of(*schema.as<Tree::Map>(), constrains_by_itself) ? Branch{{&schema}} : Branch();
}

Schemas each_of(const Tree& list) {
  Schemas items;
  for (const Tree& item : *list.as<Tree::List>()) items.push_back(&item);
  return items;
}

}  // namespace

std::string canonical_text(const Tree& value) {
  if (const std::optional<int64_t> integer = integer_of(value)) return cat(*integer);
  if (const auto* list = value.as<Tree::List>()) return cat("[", join(*list, ",", canonical_text), "]");
  const auto* map = value.as<Tree::Map>();
  if (map == nullptr) return to_json(value);
  std::set<std::string> entries;
  for (const auto& [key, item] : *map) entries.insert(cat(to_json(key), ":", canonical_text(item)));
  return cat("{", join(entries), "}");
}

size_t Branch::cost() const {
  size_t keywords = 1;
  for (const Tree* term : terms) keywords += 1 + term->as<Tree::Map>()->size();
  return keywords;
}

Schemas Branch::all(std::string_view keyword) const {
  Schemas values;
  for (const Tree* term : terms) {
    if (const Tree* value = term->find(keyword)) values.push_back(value);
  }
  return values;
}

Schemas Branch::property(std::string_view name, Budget& budget) const {
  Schemas schemas;
  budget.spend(cost());
  for (const Tree* properties : all("properties")) {
    budget.spend(properties->as<Tree::Map>()->size() / 8);
    if (const Tree* schema = properties->find(name)) schemas.push_back(schema);
  }
  return schemas;
}

uint32_t Branch::types() const {
  uint32_t types = kAnyType;
  for (const Tree* names : all("type")) types &= types_named(*names);
  return types;
}

int32_t Branch::least(std::string_view keyword) const {
  int64_t count = 0;
  for (const Tree* value : all(keyword)) count = std::max(count, *integer_of(*value));
  return static_cast<int32_t>(std::min<int64_t>(count, kUnlimited));
}

int32_t Branch::most(std::string_view keyword) const {
  int64_t count = kUnlimited;
  for (const Tree* value : all(keyword)) count = std::min(count, *integer_of(*value));
  return static_cast<int32_t>(count);
}

Error Brancher::at(const Tree& part, const Error& error) const {
  budget_.spend(100'000);  // The search may read the whole schema.
  const std::string path = path_to(part, root_).value_or("");
  return path.empty() ? error : error.within(cat("at ", path));
}

std::optional<Constants> Brancher::constants(const Branch& branch) {
  std::vector<Schemas> lists;
  for (const Tree* list : branch.all("enum")) lists.push_back(each_of(*list));
  for (const Tree* value : branch.all("const")) lists.push_back({value});
  std::optional<Constants> common;
  for (const Schemas& values : lists) {
    Constants kept;
    for (size_t i = 0; i < values.size() && !budget_.is_spent(); ++i) {
      const std::string text = canonical_text(*values[i]);
      budget_.spend(20 + 4 * text.size());
      if (!common || common->contains(text)) kept.emplace(text, values[i]);
    }
    common = std::move(kept);
  }
  return common;
}

const Tree* Brancher::shape_of(const Tree& value) {
  if (shapes_.contains(&value)) return &shapes_[&value];
  const auto only = [&](const Tree& item) {
    budget_.spend(40 + 4 * to_json(item).size());
    return Tree::Map{{"const", item}};
  };
  Tree::List list;
  if (const auto* items = value.as<Tree::List>()) {
    for (const Tree& item : *items) list.emplace_back(only(item));
    const int64_t count = std::ssize(list);
    return &(shapes_[&value] = Tree::Map{{"prefixItems", list}, {"minItems", count}, {"maxItems", count}});
  }
  Tree::Map properties;
  for (const auto& [key, item] : *value.as<Tree::Map>()) {
    properties.push_back({key, only(item)});
    list.emplace_back(key);
  }
  return &(shapes_[&value] =
               Tree::Map{{"properties", properties}, {"required", list}, {"additionalProperties", false}});
}

Result<const Tree*> Brancher::resolve(std::string_view reference) {
  if (reference != "#" && !reference.starts_with("#/"))
    return cannot_enforce(cat("the $ref '", reference, "'"), "point into the same schema, as in '#/$defs/Name'");
  const Tree* target = &root_;
  for (size_t at = 1; at < reference.size();) {
    const size_t start = std::exchange(at, std::min(reference.find('/', at + 1), reference.size())) + 1;
    const std::string key = pointer_key(reference.substr(start, at - start));
    if (const auto* list = target->as<Tree::List>()) {
      size_t index = list->size();
      std::from_chars(key.data(), key.data() + key.size(), index);
      target = index < list->size() && cat(index) == key ? &(*list)[index] : nullptr;
    } else {
      if (const auto* map = target->as<Tree::Map>()) budget_.spend(map->size() / 8);
      target = target->find(key);
    }
    DGN_REQUIRE(target != nullptr, "the $ref '", reference, "' points to nothing");
  }
  return target;
}

Result<Branches> Brancher::both(const Branches& a, const Branches& b) {
  DGN_TRY(expect_at_most(kMaxAlternatives, std::ssize(a) * std::ssize(b), "alternatives for one value"));
  Branches result;
  for (const Branch& left : a) {
    for (const Branch& right : b) {
      if (!budget_.spend(10 + left.cost() + right.cost() + left.terms.size() * right.terms.size() / 16))
        return Branches();
      Branch joined = left;
      for (const Tree* term : right.terms) {
        if (std::ranges::count(left.terms, term) == 0) joined.terms.push_back(term);
      }
      if (joined.types() != 0) result.push_back(std::move(joined));
    }
  }
  return result;
}

Result<Branches> Brancher::all_of(const Schemas& schemas, int depth) {
  Branches result(1);
  for (const Tree* schema : schemas) {
    if (!expanded_.contains(schema)) {
      if (!open_.insert(schema).second)
        return at(*schema, invalid("$ref leads back to here with no array or object in between"));
      Result<Branches> branches = expand(*schema, depth);
      open_.erase(schema);
      DGN_LET(expanded_[schema], std::move(branches));
    }
    DGN_LET(result, both(result, expanded_[schema]));
  }
  return result;
}

Result<Branches> Brancher::expand(const Tree& schema, int depth) {
  if (const auto* allows = schema.as<bool>()) return Branches(*allows ? 1 : 0);
  const auto* keywords = schema.as<Tree::Map>();
  if (keywords == nullptr) return at(schema, invalid("a schema must be an object, true or false"));
  if (!budget_.spend(10 * keywords->size())) return Branches();
  DGN_TRY(expect_at_most(kMaxConstraintDepth, depth, "levels of $ref, allOf, anyOf and oneOf"));
  for (const Tree::Entry& keyword : *keywords) {
    if (const Status checked = check_keyword(keyword, &schema == &root_); !checked.ok())
      return at(schema, checked.error());
  }
  Branches result = {own_branch(schema)};
  for (const Tree::Entry& keyword : *keywords) {
    Branches more;
    if (keyword.key == "$ref") {
      DGN_LET(const Tree* target, resolve(*keyword.value.as<std::string>()));
      DGN_LET(more, all_of({target}, depth + 1));
    } else if (keyword.key == "allOf") {
      DGN_LET(more, all_of(each_of(keyword.value), depth + 1));
    } else if (keyword.key == "anyOf" || keyword.key == "oneOf") {
      DGN_LET(more, any_of(schema, keyword, depth + 1));
    } else {
      continue;
    }
    DGN_LET(result, both(result, more));
  }
  return result;
}

Result<Branches> Brancher::any_of(const Tree& schema, const Tree::Entry& options, int depth) {
  // Pydantic needs a union's discriminator to parse a reply, even if that property has a default.
  const Tree* discriminator = schema.find("discriminator");
  const Tree* name = discriminator != nullptr ? discriminator->find("propertyName") : nullptr;
  Branches shared = {own_branch(schema)};
  if (name != nullptr && type_of(*name) == kString) {
    const Tree term = Tree::Map{{"required", Tree::List{*name}}};
    DGN_LET(shared, both(shared, {{{&discriminators_.try_emplace(*name->as<std::string>(), term).first->second}}}));
  }
  Branches result;
  for (const Tree* option : each_of(options.value)) {
    DGN_LET(Branches more, all_of({option}, depth));
    DGN_LET(more, both(shared, more));
    if (options.key == "oneOf") DGN_TRY(expect_exclusive(schema, result, more, depth));
    result.insert(result.end(), more.begin(), more.end());
    DGN_TRY(expect_at_most(kMaxAlternatives, std::ssize(result), "alternatives for one value"));
  }
  return result;
}

}  // namespace dragonet::llm::constraint
