#include "text/pattern.h"

#include <algorithm>
#include <optional>

namespace dragonet::llm {
namespace {

using Kind = PatternStep::Kind;

// This bounds the recursion. The longest known pattern has about 90 steps.
constexpr int64_t kMostSteps = 512;

// A backtracking matcher with a limit on its work: it spends one unit of fuel for each step and each character read.
struct Matcher {
  const Pattern& pattern;
  std::u32string_view text;
  int64_t fuel = 2 * kMostSteps * (std::ssize(text) + 1);

  bool is_in_set(const PatternStep& step, size_t at) {
    return --fuel >= 0 && at < text.size() && contains(pattern.sets[step.set], text[at]);
  }

  // Matches from step `index` and text position `at`, and returns where the match ends.
  std::optional<size_t> match(size_t index, size_t at) {
    if (index == pattern.steps.size() || --fuel < 0) return at;
    const PatternStep& step = pattern.steps[index];
    if (step.kind == Kind::kNotAhead) return is_in_set(step, at) ? std::nullopt : match(index + 1, at);
    if (step.kind != Kind::kRun) {
      const auto first = step.kind == Kind::kFork ? match(index + 1, at) : std::nullopt;
      return first ? first : match(step.target, at);
    }
    int64_t count = 0;
    while (count < step.most && is_in_set(step, at + count)) ++count;
    for (; count >= step.least; --count) {
      if (const auto end = match(index + 1, at + count)) return end;
    }
    return std::nullopt;
  }
};

bool merges(Matches matches, bool was_match, bool is_match) {
  if (matches == Matches::kContiguous) return was_match == is_match;
  return was_match != is_match && matches == (is_match ? Matches::kMergedWithPrevious : Matches::kMergedWithNext);
}

}  // namespace

bool contains(const CharacterSet& set, char32_t character) {
  return (std::ranges::upper_bound(set, static_cast<int32_t>(character)) - set.begin()) % 2 == 1;
}

Status validate(const Pattern& pattern) {
  DGN_TRY(expect_at_most(kMostSteps, std::ssize(pattern.steps), "steps in a pattern"));
  for (int64_t i = 0; i < std::ssize(pattern.steps); ++i) {
    const PatternStep& step = pattern.steps[i];
    DGN_REQUIRE(step.kind < Kind::kFork ? step.set >= 0 && step.set < std::ssize(pattern.sets) && step.least >= 0
                                        : step.target > i && step.target <= std::ssize(pattern.steps),
                "a step of a pattern is out of range");
  }
  return {};
}

Result<std::vector<Stretch>> find_matches(const Pattern& pattern, std::u32string_view text) {
  std::vector<Stretch> stretches;
  Matcher matcher{pattern, text};
  size_t start = 0;
  for (size_t at = 0; at < text.size();) {
    const size_t end = matcher.match(0, at).value_or(at);
    DGN_REQUIRE(matcher.fuel >= 0, "the tokenizer's pattern takes too long on this text");
    if (end == at) {
      ++at;
      continue;
    }
    if (at > start) stretches.push_back({text.substr(start, at - start), false});
    stretches.push_back({text.substr(at, end - at), true});
    start = at = end;
  }
  if (start < text.size()) stretches.push_back({text.substr(start), false});
  return stretches;
}

Status split(const Pattern& pattern, std::u32string_view text, std::vector<std::u32string_view>& words) {
  DGN_LET(const std::vector<Stretch> stretches, find_matches(pattern, text));
  std::optional<bool> was_match;
  for (const Stretch& stretch : stretches) {
    const bool is_match = stretch.is_match != pattern.is_inverted;
    if (was_match && merges(pattern.matches, *was_match, is_match)) {
      words.back() = {words.back().data(), words.back().size() + stretch.text.size()};
    } else if (!is_match || pattern.matches != Matches::kRemoved) {
      words.push_back(stretch.text);
    }
    was_match = is_match;
  }
  return {};
}

}  // namespace dragonet::llm
