#include "text/grammar/automaton.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

namespace dragonet::llm::constraint {
namespace {

constexpr size_t kStateCost = 40, kEdgeCost = 5;

// Removes the states that cannot reach an accepting state, and fills in the distances.
Automaton trim(Automaton states) {
  std::vector<std::vector<int32_t>> sources(states.size());
  std::vector<int32_t> queue;
  for (int32_t i = 0; i < std::ssize(states); ++i) {
    for (const Edge& edge : states[i].edges) sources[edge.target].push_back(i);
    states[i].distance = states[i].accepts() ? 0 : kUnlimited;
    if (states[i].accepts()) queue.push_back(i);
  }
  for (size_t i = 0; i < queue.size(); ++i) {
    for (const int32_t source : sources[queue[i]]) {
      if (states[source].distance != kUnlimited) continue;
      states[source].distance = states[queue[i]].distance + 1;
      queue.push_back(source);
    }
  }
  Automaton kept;
  std::vector<int32_t> places(states.size(), -1);
  for (size_t i = 0; i < states.size(); ++i) {
    if (states[i].distance == kUnlimited) continue;
    places[i] = static_cast<int32_t>(kept.size());
    kept.push_back(std::move(states[i]));
  }
  for (State& state : kept) {
    for (Edge& edge : state.edges) edge.target = places[edge.target];
    std::erase_if(state.edges, [](const Edge& edge) { return edge.target < 0; });
  }
  return kept;
}

// Returns 1 + the state that `character` leads to, or 0 if there is none. Lowers `last` to the last character with the
// same result.
char32_t follow(const State& state, char32_t character, char32_t& last) {
  const std::span<const Edge> edges = state.edges_from(character);
  const bool has_edge = !edges.empty() && edges[0].first <= character;
  if (!edges.empty()) last = std::min<char32_t>(last, has_edge ? edges[0].last : edges[0].first - 1);
  return has_edge ? edges[0].target + 1 : 0;
}

}  // namespace

CharacterSet unite(CharacterSet a, const CharacterSet& b) {
  a.insert(a.end(), b.begin(), b.end());
  std::ranges::sort(a);
  CharacterSet set;
  for (const Range& range : a) {
    if (set.empty() || range.first > set.back().last + 1) set.push_back(range);
    set.back().last = std::max(set.back().last, range.last);
  }
  return set;
}

CharacterSet complement(const CharacterSet& set) {
  CharacterSet rest;
  char32_t next = 0;
  for (const Range& range : set) {
    if (range.first > next) rest.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  if (next <= kLastCharacter) rest.push_back({next, kLastCharacter});
  return rest;
}

void append_edge(std::vector<Edge>& edges, const Edge& edge) {
  if (edges.empty() || edges.back().target != edge.target || edges.back().last + 1 != edge.first) edges.push_back(edge);
  edges.back().last = edge.last;
}

Automaton explore(const StateName& start, const std::function<int32_t(const StateName&, const Link&)>& visit,
                  Budget& budget) {
  std::unordered_map<StateName, int32_t> places = {{start, 0}};
  std::vector<const StateName*> names = {&places.begin()->first};
  Automaton states;
  const Link link = [&](Range range, const StateName& name) {
    const auto [place, is_new] = places.try_emplace(name, static_cast<int32_t>(names.size()));
    if (is_new) names.push_back(&place->first);
    budget.spend(kEdgeCost + name.size() + (is_new ? kStateCost : 0));
    append_edge(states.back().edges, {range.first, range.last, place->second});
  };
  while (states.size() < names.size()) {
    if (!budget.spend(1)) return {};
    states.emplace_back();
    states.back().label = visit(*names[states.size() - 1], link);
  }
  return trim(std::move(states));
}

namespace {

// A product state's name holds 1 + the state of each automaton, or 0 for an automaton that has failed.
Automaton product(const Automaton& a, const Automaton& b, bool needs_a, bool needs_b,
                  const std::function<int32_t(int32_t, int32_t)>& label_of, Budget& budget) {
  const State failed;
  const auto visit = [&](const StateName& name, const Link& link) {
    const State& left = name[0] > 0 ? a[name[0] - 1] : failed;
    const State& right = name[1] > 0 ? b[name[1] - 1] : failed;
    budget.spend(left.edges.size() + right.edges.size());
    for (char32_t first = 0; first <= kLastCharacter;) {
      char32_t last = kLastCharacter;
      const StateName next = {follow(left, first, last), follow(right, first, last)};
      if (next[0] + next[1] > 0 && (next[0] > 0 || !needs_a) && (next[1] > 0 || !needs_b)) link({first, last}, next);
      first = last + 1;
    }
    return label_of(left.label, right.label);
  };
  return explore({a.empty() ? U'\0' : U'\1', b.empty() ? U'\0' : U'\1'}, visit, budget);
}

}  // namespace

Automaton combine(const Automaton& a, const Automaton& b, const std::function<int32_t(int32_t, int32_t)>& label_of,
                  Budget& budget) {
  return product(a, b, false, false, label_of, budget);
}

Automaton intersect(const Automaton& a, const Automaton& b, Budget& budget) {
  return product(a, b, true, true, [](int32_t left, int32_t right) { return right >= 0 ? left : -1; }, budget);
}

Automaton subtract(const Automaton& a, const Automaton& b, Budget& budget) {
  return product(a, b, true, false, [](int32_t left, int32_t right) { return right < 0 ? left : -1; }, budget);
}

Automaton unite(const Automaton& a, const Automaton& b, Budget& budget) {
  return combine(a, b, [](int32_t left, int32_t right) { return left >= 0 ? left : right; }, budget);
}

Automaton keep_labels(const Automaton& automaton, const std::function<bool(int32_t)>& keeps, Budget& budget) {
  Automaton states = automaton;
  for (State& state : states) {
    if (!budget.spend(kStateCost / 2 + 3 * state.edges.size())) return {};
    if (state.accepts() && !keeps(state.label)) state.label = -1;
  }
  return trim(std::move(states));
}

Automaton one_of(std::span<const std::u32string> texts, Budget& budget) {
  Automaton states(1);
  for (int32_t label = 0; label < std::ssize(texts); ++label) {
    int32_t at = 0;
    for (const char32_t character : texts[label]) {
      int32_t next = states[at].next(character);
      if (!budget.spend(next < 0 ? kStateCost + states[at].edges.size() / 16 : 1)) return {};
      if (next < 0) {
        next = static_cast<int32_t>(states.size());
        std::vector<Edge>& edges = states[at].edges;
        edges.insert(edges.end() - std::ssize(states[at].edges_from(character)), {character, character, next});
        states.emplace_back();
      }
      at = next;
    }
    states[at].label = label;
  }
  return trim(std::move(states));
}

Automaton run_of(const CharacterSet& set, int32_t least, Budget& budget) {
  const auto visit = [&](const StateName& missing, const Link& link) {
    for (const Range& range : set) link(range, {std::max(missing[0], U'\1') - 1});
    return missing[0] == 0 ? 0 : -1;
  };
  return explore({static_cast<char32_t>(least)}, visit, budget);
}

Automaton any_text(Budget& budget) { return run_of({{0, kLastCharacter}}, 0, budget); }

bool accepts(const Automaton& automaton, std::u32string_view text) {
  int32_t state = automaton.empty() ? -1 : 0;
  for (size_t i = 0; i < text.size() && state >= 0; ++i) state = automaton[state].next(text[i]);
  return state >= 0 && automaton[state].accepts();
}

bool has_texts(const Automaton& automaton, int32_t most_length, int32_t count, Budget& budget) {
  // For each state, how many texts of `length` characters lead to it.
  std::map<int32_t, int64_t> ways;
  if (!automaton.empty()) ways[0] = 1;
  int64_t found = 0;
  for (int32_t length = 0; length <= most_length && found < count && !ways.empty(); ++length) {
    for (const auto& [state, texts] : std::exchange(ways, {})) {
      if (!budget.spend(1 + 2 * automaton[state].edges.size())) return false;
      if (automaton[state].accepts()) found += texts;
      for (const Edge& edge : automaton[state].edges) {
        int64_t& longer = ways[edge.target];
        longer = std::min<int64_t>(count, longer + texts * (edge.last - edge.first + 1));
      }
    }
  }
  return found >= count;
}

}  // namespace dragonet::llm::constraint
