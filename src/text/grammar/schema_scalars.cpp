#include "text/grammar/schema_scalars.h"

#include <numeric>

#include "base/json.h"
#include "text/grammar/formats.h"
#include "text/grammar/numbers.h"
#include "text/unicode.h"

namespace dragonet::llm::constraint {
namespace {

// The automaton of multipleOf has a state for each remainder and each count of digits.
constexpr int64_t kMostDivisor = 1000;

// Narrows `range` to one of OpenAPI's number formats. Returns whether `name` is such a format.
bool narrow_to_format(std::string_view name, NumberRange& range) {
  if (name == "int32") {
    range.narrow(int64_t{std::numeric_limits<int32_t>::min()}, false, false);
    range.narrow(int64_t{std::numeric_limits<int32_t>::max()}, true, false);
  } else if (name == "float") {
    range.narrow(double{std::numeric_limits<float>::lowest()}, false, false);
    range.narrow(double{std::numeric_limits<float>::max()}, true, false);
  }
  if (name.starts_with("int")) range.has_reals = false;
  return name == "int32" || name == "int64" || name == "float" || name == "double";
}

Error unknown_format(const std::string& name) {
  return cannot_enforce(cat("the 'format' '", name, "'"), "give a 'pattern' instead");
}

Result<NumberRange> range_of(const Branch& branch, const Brancher& brancher) {
  NumberRange range = {.has_reals = (branch.types() & kReal) != 0};
  for (const Tree* bound : branch.all("minimum")) range.narrow(*bound, false, false);
  for (const Tree* bound : branch.all("maximum")) range.narrow(*bound, true, false);
  for (const Tree* bound : branch.all("exclusiveMinimum")) range.narrow(*bound, false, true);
  for (const Tree* bound : branch.all("exclusiveMaximum")) range.narrow(*bound, true, true);
  for (const Tree* value : branch.all("multipleOf")) {
    const int64_t divisor = integer_of(*value).value_or(0);
    if (divisor < 1 || divisor > kMostDivisor || std::lcm(range.multiple_of, divisor) > kMostDivisor) {
      return brancher.at(*value, cannot_enforce(cat("a 'multipleOf' of ", to_json(*value)),
                                                cat("use an integer from 1 to ", kMostDivisor)));
    }
    range.multiple_of = std::lcm(range.multiple_of, divisor);
    range.has_reals = false;
    // A validator divides by a real divisor in doubles, which would round a larger integer.
    if (value->as<double>() != nullptr) {
      range.narrow(-0x1p53, false, false);
      range.narrow(0x1p53, true, false);
    }
  }
  for (const Tree* format : branch.all("format")) {
    const std::string& name = *format->as<std::string>();
    if (!narrow_to_format(name, range) && !format_regex(name)) return brancher.at(*format, unknown_format(name));
  }
  return range;
}

}  // namespace

Result<const Automaton*> Scalars::pattern(const std::string& text, Matching matching, const Tree& place) {
  const auto [entry, is_new] = patterns_.try_emplace({text, matching});
  budget_.spend(text.size());
  if (!is_new) return &entry->second;
  Result<Automaton> compiled = compile_regex(text, matching, budget_);
  if (!compiled.ok()) return brancher_.at(place, compiled.error().within("the pattern"));
  return &(entry->second = std::move(*compiled));
}

Result<Lexeme> Scalars::strings(const Branch& branch, const std::optional<Constants>& constants) {
  Lexeme lexeme = {{}, true, branch.most("maxLength")};
  if ((branch.types() & kString) == 0) return lexeme;
  lexeme.automaton = run_of(complement({}), branch.least("minLength"), budget_);
  if (constants) {
    std::vector<std::u32string> texts;
    for (const auto& [name, value] : *constants) {
      if (type_of(*value) != kString) continue;
      DGN_LET(texts.emplace_back(), from_utf8(*value->as<std::string>()));
    }
    lexeme.automaton = intersect(lexeme.automaton, one_of(texts, budget_), budget_);
  }
  for (const Tree* text : branch.all("pattern")) {
    DGN_LET(const Automaton* matches, pattern(*text->as<std::string>(), Matching::kAnywhere, *text));
    lexeme.automaton = intersect(lexeme.automaton, *matches, budget_);
  }
  for (const Tree* format : branch.all("format")) {
    const std::string& name = *format->as<std::string>();
    const std::optional<std::string> regex = format_regex(name);
    if (NumberRange unused; !regex && narrow_to_format(name, unused)) continue;
    if (!regex) return brancher_.at(*format, unknown_format(name));
    DGN_LET(const Automaton* matches, pattern(*regex, Matching::kWhole, *format));
    lexeme.automaton = intersect(lexeme.automaton, *matches, budget_);
  }
  return lexeme;
}

Result<Lexeme> Scalars::strings(const Branches& branches) {
  Lexeme all = {{}, true};
  for (const Branch& branch : branches) {
    DGN_LET(Lexeme one, strings(branch, brancher_.constants(branch)));
    if (branches.size() == 1) return one;
    if (one.most_length != kUnlimited)
      one.automaton = subtract(one.automaton, run_of(complement({}), one.most_length + 1, budget_), budget_);
    all.automaton = unite(all.automaton, one.automaton, budget_);
  }
  return all;
}

Result<Lexeme> Scalars::bare_values(const Branch& branch, const std::optional<Constants>& constants,
                                    bool is_canonical) {
  const uint32_t types = branch.types();
  const bool has_numbers = (types & kInteger) != 0;
  NumberRange range;
  if (has_numbers) {
    DGN_LET(range, range_of(branch, brancher_));
  }
  std::vector<std::u32string> texts;
  const auto add = [&](const std::string& ascii) { texts.push_back(*from_utf8(ascii)); };
  const Tree null;
  const Tree yes = true;
  const Tree no = false;
  const Constants words = {{"null", &null}, {"true", &yes}, {"false", &no}};
  for (const auto& [text, value] : constants ? *constants : words) {
    const uint32_t type = type_of(*value) & types;
    const double* real = value->as<double>();
    // Such a number may have been an integer in the schema, which was rounded when it was read.
    if (real != nullptr && std::abs(*real) >= 0x1p63)
      return brancher_.at(*value, cannot_enforce("an 'enum' or 'const' number beyond 2^63"));
    if (type == kNull || type == kBoolean || (type == kInteger && range.contains(*integer_of(*value)))) add(text);
    if ((type == kReal || (type == kInteger && real != nullptr && !is_canonical)) && range.contains(*real))
      add(real_text(*real));
  }
  if (constants || !has_numbers) return Lexeme{one_of(texts, budget_)};
  const auto [numbers, is_new] = numbers_.try_emplace(range.key());
  if (is_new) numbers->second = numbers_in(range, budget_);
  return Lexeme{unite(numbers->second, one_of(texts, budget_), budget_)};
}

}  // namespace dragonet::llm::constraint
