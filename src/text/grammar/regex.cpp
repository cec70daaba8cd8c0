#include "text/grammar/regex.h"

#include <algorithm>
#include <deque>

#include "text/grammar/regex_syntax.h"

namespace dragonet::llm::constraint {
namespace {

// Builds a nondeterministic automaton, and determinizes it. It builds backwards, so that what follows a lookahead is
// already known when the lookahead is reached.
class RegexCompiler {
 public:
  explicit RegexCompiler(Budget& budget) : budget_(budget) {
    add({Kind::kAccept});
    add({Kind::kFork, kAnyCharacter, kAccepted});
    add({Kind::kCharacter, kAnyRest, -1, &everything_});
  }

  Result<Automaton> compile(const Regex& regex, Matching matching) {
    const bool is_whole = matching == Matching::kWhole;
    int32_t start = build(regex, is_whole ? kAccepted : kAnyRest, {matching == Matching::kPossiblyAnywhere, false});
    if (!is_whole) {
      start = add({Kind::kFork, start});
      const int32_t skip = add({Kind::kCharacter, start, -1, &everything_});
      steps_[start].other = skip;
    }
    if (repeats_lookahead_)
      return fail(ErrorCode::kUnsupported, "it has a lookahead within * or +, which cannot be enforced; move it out");
    return determinize(start, true);
  }

 private:
  enum class Kind { kAccept, kCharacter, kFork, kStart, kNotStart, kEnd };
  struct Step {
    Kind kind;
    int32_t next = -1, other = -1;  // -1 fails.
    const CharacterSet* set = nullptr;
  };
  struct Context {
    bool is_generous;  // Whether an uncertain match counts as a match.
    bool is_in_loop;
  };
  static constexpr int32_t kAccepted = 0, kAnyRest = 1, kAnyCharacter = 2;

  int32_t add(const Step& step) {
    budget_.spend(10);
    steps_.push_back(step);
    return static_cast<int32_t>(steps_.size() - 1);
  }
  int32_t fork(int32_t a, int32_t b) { return a < 0 || b < 0 ? std::max(a, b) : add({Kind::kFork, a, b}); }

  // Returns the step that matches `regex` and then goes to `next`.
  int32_t build(const Regex& regex, int32_t next, Context context) {
    if (!budget_.spend(1)) return -1;
    switch (regex.kind) {
      case Regex::Kind::kSequence:
        for (size_t i = regex.parts.size(); i-- > 0;) next = build(regex.parts[i], next, context);
        return next;
      case Regex::Kind::kChoice: {
        int32_t any = -1;
        for (const Regex& part : regex.parts) any = fork(any, build(part, next, context));
        return any;
      }
      case Regex::Kind::kRepeat: return build_repeat(regex, next, context);
      case Regex::Kind::kCharacter:
        return add(
            {Kind::kCharacter, next, -1, context.is_generous ? &regex.characters.possible : &regex.characters.sure});
      case Regex::Kind::kStart: return add({Kind::kStart, next});
      case Regex::Kind::kEnd:
      case Regex::Kind::kLineEnd: {
        const bool takes_newline = context.is_generous && regex.kind == Regex::Kind::kLineEnd;
        const int32_t end = add({Kind::kEnd, next});
        return takes_newline ? fork(end, add({Kind::kCharacter, kAccepted, -1, &newline_})) : end;
      }
      default: return build_lookahead(regex, next, context);
    }
  }

  int32_t build_repeat(const Regex& regex, int32_t next, Context context) {
    int32_t start = next;
    if (regex.most == kUnlimited) {
      start = add({Kind::kFork, next});
      const int32_t body = build(regex.parts[0], start, {context.is_generous, true});
      steps_[start].other = body;
    } else {
      for (int32_t i = regex.least; i < regex.most && !budget_.is_spent(); ++i)
        start = fork(build(regex.parts[0], start, context), next);
    }
    for (int32_t i = 0; i < regex.least && !budget_.is_spent(); ++i) start = build(regex.parts[0], start, context);
    return start;
  }

  // The rest of the text must match both what follows and the lookahead, so this is the product of the two.
  int32_t build_lookahead(const Regex& regex, int32_t next, Context context) {
    repeats_lookahead_ = repeats_lookahead_ || context.is_in_loop;
    const bool is_negative = regex.kind == Regex::Kind::kNotAhead;
    const int32_t ahead = build(regex.parts[0], kAnyRest, {context.is_generous != is_negative, false});
    int32_t either = -1;
    for (const bool is_at_start : {false, true}) {
      const Automaton rest = determinize(next, is_at_start);
      const Automaton looked = determinize(ahead, is_at_start);
      const int32_t both = embed(is_negative ? subtract(rest, looked, budget_) : intersect(rest, looked, budget_));
      either = fork(either, add({is_at_start ? Kind::kStart : Kind::kNotStart, both}));
    }
    return either;
  }

  int32_t embed(const Automaton& automaton) {
    const auto base = static_cast<int32_t>(steps_.size());
    for (const State& state : automaton) add({Kind::kFork, state.accepts() ? kAccepted : -1});
    for (size_t i = 0; i < automaton.size(); ++i) {
      int32_t any = -1;
      for (const Edge& edge : automaton[i].edges) {
        const CharacterSet& set = sets_.emplace_back(1, Range{edge.first, edge.last});
        any = fork(any, add({Kind::kCharacter, base + edge.target, -1, &set}));
      }
      steps_[base + i].other = any;
    }
    return automaton.empty() ? -1 : base;
  }

  // Returns the epsilon closure of `starts`: the sorted steps that read a character or accept, and that are reached
  // without reading a character.
  StateName closure(const std::vector<int32_t>& starts, bool is_at_start) {
    visits_.resize(2 * steps_.size());
    ++visit_;
    StateName found;
    std::vector<std::pair<int32_t, bool>> stack;  // A step, and whether the text has ended.
    for (const int32_t start : starts) stack.emplace_back(start, false);
    while (!stack.empty()) {
      const auto [at, has_ended] = stack.back();
      stack.pop_back();
      if (at < 0 || std::exchange(visits_[2 * at + (has_ended ? 1 : 0)], visit_) == visit_) continue;
      // Nothing else matters once any text may follow, which keeps a search's automaton small.
      if (at == kAnyRest && !has_ended) return {kAccepted, kAnyCharacter};
      budget_.spend(1);
      const Step& step = steps_[at];
      if (step.kind == Kind::kAccept || step.kind == Kind::kCharacter) {
        if (step.kind == Kind::kAccept || !has_ended) found += static_cast<char32_t>(at);
      } else if (step.kind != (is_at_start ? Kind::kNotStart : Kind::kStart)) {
        stack.emplace_back(step.next, has_ended || step.kind == Kind::kEnd);
        stack.emplace_back(step.other, has_ended);
      }
    }
    std::ranges::sort(found);
    return found;
  }

  Automaton determinize(int32_t start, bool is_at_start) {
    const auto visit = [&](const StateName& name, const Link& link) {
      for (char32_t first = 0; first <= kLastCharacter && budget_.spend(name.size());) {
        char32_t last = kLastCharacter;
        std::vector<int32_t> targets;
        for (const char32_t at : name) {
          if (at == kAccepted) continue;
          const auto range = std::ranges::lower_bound(*steps_[at].set, first, {}, &Range::last);
          if (range == steps_[at].set->end()) continue;
          last = std::min<char32_t>(last, range->first <= first ? range->last : range->first - 1);
          if (range->first <= first) targets.push_back(steps_[at].next);
        }
        if (!targets.empty()) link({first, last}, closure(targets, false));
        first = last + 1;
      }
      return name.starts_with(char32_t{kAccepted}) ? 0 : -1;
    };
    return explore(closure({start}, is_at_start), visit, budget_);
  }

  Budget& budget_;
  const CharacterSet everything_ = complement({}), newline_ = {{'\n', '\n'}};
  std::deque<CharacterSet> sets_;
  std::vector<Step> steps_;
  std::vector<int32_t> visits_;  // For each step, before and after the text's end: the last closure that visited it.
  int32_t visit_ = 0;
  bool repeats_lookahead_ = false;
};

}  // namespace

Result<Automaton> compile_regex(std::string_view text, Matching matching, Budget& budget) {
  if (!budget.spend(20 * text.size())) return Automaton();
  DGN_LET(const Regex regex, parse_regex(text));
  return RegexCompiler(budget).compile(regex, matching);
}

}  // namespace dragonet::llm::constraint
