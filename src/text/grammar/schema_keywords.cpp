#include "text/grammar/schema_keywords.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

namespace dragonet::llm::constraint {
namespace {

struct KeywordGroup {
  std::string_view names;  // Each name has a space on both sides.
  uint32_t types;
  const char* expected;
};

constexpr std::string_view kAnnotations =
    " title description default examples example deprecated readOnly writeOnly $comment $schema $defs definitions "
    "discriminator nullable ";

constexpr std::array<KeywordGroup, 9> kKeywordGroups = {{
    {" const ", kAnyType, ""},
    {" minLength maxLength minItems maxItems minProperties maxProperties ", kInteger,
     "an integer that is not negative"},
    {" minimum maximum exclusiveMinimum exclusiveMaximum multipleOf ", kInteger | kReal, "a number"},
    {" $ref pattern format ", kString, "a string"},
    {" type ", kString | kArray, "the name of a JSON type, or a list of them"},
    {" enum required allOf anyOf oneOf prefixItems ", kArray, "a list"},
    {" properties patternProperties ", kObject, "an object"},
    {" items additionalProperties propertyNames ", kObject | kBoolean, "a schema"},
    {" uniqueItems ", kBoolean, "true or false"},
}};

bool is_listed(std::string_view name, std::string_view names) {
  return name.find(' ') == std::string_view::npos && names.find(cat(" ", name, " ")) != std::string_view::npos;
}

bool is_annotation(std::string_view name) { return name.starts_with("x-") || is_listed(name, kAnnotations); }

bool is_well_formed(const Tree::Entry& keyword, uint32_t types) {
  const Tree& value = keyword.value;
  if ((type_of(value) & types) == 0) return false;
  if (const auto* real = value.as<double>(); real != nullptr && !std::isfinite(*real)) return false;
  if (keyword.key == "type") return types_named(value) != 0;
  if (keyword.key == "required") return std::ranges::all_of(*value.as<Tree::List>(), &Tree::as<std::string>);
  return types != kInteger || *integer_of(value) >= 0;
}

}  // namespace

std::optional<int64_t> integer_of(const Tree& value) {
  if (const auto* integer = value.as<int64_t>()) return *integer;
  const auto* real = value.as<double>();
  if (real != nullptr && std::abs(*real) < 0x1p63 && std::floor(*real) == *real) return static_cast<int64_t>(*real);
  return std::nullopt;
}

JsonType type_of(const Tree& value) {
  if (integer_of(value)) return kInteger;
  if (value.as<double>() != nullptr) return kReal;
  if (value.as<bool>() != nullptr) return kBoolean;
  if (value.as<std::string>() != nullptr) return kString;
  if (value.as<Tree::List>() != nullptr) return kArray;
  return value.as<Tree::Map>() != nullptr ? kObject : kNull;
}

uint32_t types_named(const Tree& names) {
  constexpr std::array<std::string_view, 7> kNames = {"null",   "boolean", "integer", "number",
                                                      "string", "array",   "object"};
  const auto* list = names.as<Tree::List>();
  if (list != nullptr && list->size() > kNames.size()) return 0;
  uint32_t types = 0;
  for (const Tree& item : list != nullptr ? std::span(*list) : std::span(&names, 1)) {
    const auto* name = item.as<std::string>();
    const size_t place = name != nullptr ? std::ranges::find(kNames, *name) - kNames.begin() : kNames.size();
    if (place == kNames.size()) return 0;
    types |= 1U << place;
  }
  return (types & kReal) != 0 ? types | kInteger : types;
}

bool constrains_by_itself(const Tree::Entry& keyword) {
  return !is_annotation(keyword.key) && !is_listed(keyword.key, " $ref allOf anyOf oneOf ");
}

Error cannot_enforce(std::string_view what, std::string_view way_out) {
  return fail(ErrorCode::kUnsupported, what, " cannot be enforced; ", way_out);
}

Status check_keyword(const Tree::Entry& keyword, bool is_at_root) {
  // Below the root, $id would change what a $ref means.
  if (is_annotation(keyword.key) || (keyword.key == "$id" && is_at_root)) return {};
  if (keyword.key == "items" && type_of(keyword.value) == kArray)
    return cannot_enforce("a list in 'items'", "write it as 'prefixItems'");
  for (const KeywordGroup& group : kKeywordGroups) {
    if (!is_listed(keyword.key, group.names)) continue;
    DGN_REQUIRE(is_well_formed(keyword, group.types), "'", keyword.key, "' must be ", group.expected);
    return {};
  }
  return cannot_enforce(cat("the keyword '", keyword.key, "'"));
}

}  // namespace dragonet::llm::constraint
