// Constraint tests that need the sanitizers. tests/python/test_constrained_*.py compare replies with `jsonschema` and
// `re`.
#include "base/json.h"
#include "eight_threads.h"
#include "support.h"
#include "text/constraint/matcher.h"

namespace dragonet::test {
namespace {

using llm::constraint::Constraint;
using llm::constraint::Constraints;
using llm::constraint::Matcher;

constexpr llm::Token kStop = 0;
constexpr std::array<std::string_view, 5> kSchemas = {
    R"({"type":"object","properties":{"a":{"$ref":"#"},"é":{"enum":[1,2.5,"x",[{"b":null}]]}},"required":["é"]})",
    R"({"type":"array","prefixItems":[{"minimum":-1e-7,"exclusiveMaximum":9007199254740993}],"items":{"multipleOf":7}})",
    R"({"patternProperties":{"^[a-c]{1,2}$":{"format":"date"}},"propertyNames":{"maxLength":2},"minProperties":2})",
    R"({"oneOf":[{"const":"a"},{"type":"array","uniqueItems":true,"items":{"type":"integer","maximum":3}}]})",
    R"({"allOf":[{"$ref":"#/$defs/a"}],"$defs":{"a":{"minLength":2,"pattern":"(?i)^(?!b)(\\w|[^\\d😀]){2,}?$"}}})"};

class Constrained : public testing::Test {
 protected:
  static std::shared_ptr<const llm::Tokenizer> make_tokenizer() {
    llm::TokenizerData data = {{"<stop>", "\"}", "\":", "\",\"", " a", "\\ud83d", "é\"", "]]", std::string(300, 'a')}};
    data.pieces.emplace_back(llm::constraint::Vocabulary::kMostBytes, 'a');
    for (int byte = 0; byte < 256; ++byte) {
      data.bytes.push_back(static_cast<llm::Token>(data.pieces.size()));
      data.pieces.emplace_back(1, static_cast<char>(byte));
    }
    return must(llm::Tokenizer::create(data));
  }

  // Returns a random reply, or nothing if that does not end soon.
  std::optional<std::string> reply(const std::shared_ptr<Constraint>& constraint, Random& r) const {
    const bool drops_space = r.one_in(2);
    Matcher matcher(constraint, drops_space);
    std::string text;
    for (int step = 0; step < 40; ++step) {
      std::vector<float> logits(tokenizer_->size());
      for (size_t i = 0; i < logits.size(); ++i) logits[i] = static_cast<float>(r.between(0, i < 10 ? 2000 : 1000));
      matcher.mask(logits);
      const auto token = static_cast<llm::Token>(std::ranges::max_element(logits) - logits.begin());
      EXPECT_GE(logits[token], 0) << "a dead end after " << text;
      if (token == kStop) return text;
      must(matcher.accept(token));
      text += tokenizer_->reply_bytes(token);
    }
    return std::nullopt;
  }

  std::shared_ptr<const llm::Tokenizer> tokenizer_ = make_tokenizer();
  Constraints constraints_{*tokenizer_, tokenizer_->size(), {kStop}};
};

TEST_F(Constrained, MutatedSchemasGiveJsonOrAreRefused) {
  Random r(0);
  const char* asked = std::getenv("DRAGONET_FUZZ_ROUNDS");
  const long rounds = asked != nullptr ? std::strtol(asked, nullptr, 10) : 300;
  const auto any_place = [&](const auto& items) { return r.between(0, std::ssize(items) - 1); };
  long finished = 0;
  for (long round = 0; round < rounds; ++round) {
    std::string schema(kSchemas[any_place(kSchemas)]);
    const std::string_view donor = kSchemas[any_place(kSchemas)];
    const std::string_view part = donor.substr(any_place(donor), r.between(0, 2));
    const int64_t place = any_place(schema);
    schema.replace(place, r.between(0, 1), part);
    const auto constraint = constraints_.json_schema(schema);
    const std::optional<std::string> text = constraint.ok() ? reply(*constraint, r) : std::nullopt;
    if (!text) continue;
    EXPECT_TRUE(parse_json(*text).ok() && llm::from_utf8(*text).ok()) << schema << " gave " << *text;
    ++finished;
  }
  EXPECT_GT(finished, rounds / 20);
}

TEST_F(Constrained, ThreadsShareCachedConstraints) {
  const auto replies = [&](Constraints& constraints) {
    Random r(1);
    std::vector<std::optional<std::string>> texts;
    for (const std::string_view schema : kSchemas) texts.push_back(reply(must(constraints.json_schema(schema)), r));
    return texts;
  };
  Constraints alone(*tokenizer_, tokenizer_->size(), {kStop});
  const auto expected = replies(alone);
  EXPECT_TRUE(std::ranges::any_of(expected, [](const auto& text) { return text.has_value(); }));
  on_eight_threads([&] { EXPECT_EQ(replies(constraints_), expected); });
  EXPECT_EQ(must(alone.regex("a+")), must(alone.regex("a+")));
}

}  // namespace
}  // namespace dragonet::test
