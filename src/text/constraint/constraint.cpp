#include "text/constraint/constraint.h"

#include <algorithm>

#include "base/json.h"
#include "base/limits.h"
#include "text/grammar/json_schema.h"

namespace dragonet::llm::constraint {
namespace {

constexpr size_t kKeptConstraints = 4;

}  // namespace

Result<std::shared_ptr<Constraint>> Constraint::create(std::shared_ptr<const Vocabulary> vocabulary, Grammar grammar,
                                                       RuleId root) {
  for (const Rule& rule : grammar.rules) {
    DGN_REQUIRE(rule.kind != Rule::Kind::kToken || (rule.token >= 0 && rule.token < vocabulary->size()),
                "there is no token ", rule.token, " in a vocabulary of ", vocabulary->size());
  }
  DGN_TRY(grammar.finish(root));
  return std::make_shared<Constraint>(std::move(vocabulary), std::move(grammar), root);
}

Result<std::shared_ptr<Constraint>> Constraints::find(std::string key, const Build& build) {
  const std::scoped_lock lock(mutex_);
  const auto kept = std::ranges::find_if(recent_, [&](const auto& entry) { return entry.first == key; });
  if (kept != recent_.end()) {
    std::rotate(kept, kept + 1, recent_.end());
    return recent_.back().second;
  }
  if (vocabulary_ == nullptr)
    vocabulary_ = std::make_shared<const Vocabulary>(tokenizer_, size_, stop_tokens_, visible_specials_);
  Grammar grammar(vocabulary_->alphabet());
  DGN_LET(const RuleId root, build(grammar));
  DGN_LET(std::shared_ptr<Constraint> made, Constraint::create(vocabulary_, std::move(grammar), root));
  if (recent_.size() == kKeptConstraints) recent_.erase(recent_.begin());
  return recent_.emplace_back(std::move(key), std::move(made)).second;
}

Result<std::shared_ptr<Constraint>> Constraints::json_schema(std::string_view text) {
  const Status fits = expect_at_most(kMaxSchemaBytes, std::ssize(text), "bytes");
  if (!fits.ok()) return fits.error().within("the JSON schema");
  auto result = find(cat("schema ", text), [&](Grammar& grammar) -> Result<RuleId> {
    DGN_LET(const Tree schema, parse_json(text));
    return add_json_schema(grammar, schema);
  });
  return result.ok() ? result : result.error().within("the JSON schema");
}

Result<std::shared_ptr<Constraint>> Constraints::regex(std::string_view text) {
  auto result = find(cat("regex ", text), [&](Grammar& grammar) { return grammar.regex(text); });
  return result.ok() ? result : result.error().within("the regex");
}

Result<std::shared_ptr<Constraint>> Constraints::custom(std::string_view key, const Build& build) {
  return find(cat("custom ", key), build);
}

}  // namespace dragonet::llm::constraint
