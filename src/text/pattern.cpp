#include "text/pattern.h"

#include <algorithm>
#include <optional>

namespace dragonet::llm {
namespace {

using Kind = PatternStep::Kind;

// It bounds the recursion. The longest in use has about 90.
constexpr int64_t kMostSteps = 512;

// Backtracks, and so has only so much fuel: one for each step that it takes and each character that it reads.
struct Matcher {
  const Pattern& pattern;
  std::u32string_view text;
  int64_t fuel = 2 * kMostSteps * (std::ssize(text) + 1);

  bool is_in_set(const PatternStep& step, size_t at) {
    if (--fuel < 0 || at >= text.size()) return false;
    const std::vector<int32_t>& edges = pattern.sets[step.set];
    return (std::ranges::upper_bound(edges, static_cast<int32_t>(text[at])) - edges.begin()) % 2 == 1;
  }

  // Where the match ends that goes on from `index` of the steps and `at` of the text.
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

}  // namespace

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

Status split(const Pattern& pattern, std::u32string_view text, std::vector<std::u32string_view>& words) {
  Matcher matcher{pattern, text};
  size_t start = 0;
  for (size_t at = 0; at < text.size();) {
    const size_t end = matcher.match(0, at).value_or(at);
    DGN_REQUIRE(matcher.fuel >= 0, "the tokenizer's pattern takes too long on this text");
    if (end == at) {
      ++at;
      continue;
    }
    if (at > start) words.push_back(text.substr(start, at - start));
    words.push_back(text.substr(at, end - at));
    start = at = end;
  }
  if (start < text.size()) words.push_back(text.substr(start));
  return {};
}

}  // namespace dragonet::llm
