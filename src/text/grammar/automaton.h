// Deterministic automata over code points. Patterns, numbers, constants and the keys of an object all become one.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <span>
#include <string>
#include <vector>

namespace dragonet::llm::constraint {

inline constexpr char32_t kLastCharacter = 0x10ffff;
// As an upper limit, this means no limit. Adding two of them does not overflow.
inline constexpr int32_t kUnlimited = std::numeric_limits<int32_t>::max() / 2;

struct Range {
  char32_t first, last;

  auto operator<=>(const Range&) const = default;
};

// The ranges are sorted, and do not touch.
using CharacterSet = std::vector<Range>;
CharacterSet unite(CharacterSet a, const CharacterSet& b);
CharacterSet complement(const CharacterSet& set);

// Bounds the time and memory of compiling a constraint. Once it is spent, every result is empty, and the caller reports
// the error.
class Budget {
 public:
  // A unit is about 30 ns or 5 bytes. Returns whether any are left.
  bool spend(size_t units) { return (left_ -= static_cast<int64_t>(units)) >= 0; }
  bool is_spent() const { return left_ < 0; }

 private:
  int64_t left_ = 30'000'000;
};

struct Edge {
  char32_t first, last;
  int32_t target;
};

// Appends `edge`, or extends the last edge if that is adjacent and has the same target.
void append_edge(std::vector<Edge>& edges, const Edge& edge);

struct State {
  std::vector<Edge> edges;  // Sorted.
  int32_t label = -1;       // The state accepts if this is not negative.
  int32_t distance = 0;     // The fewest characters that lead to an accepting state.

  bool accepts() const { return label >= 0; }
  // Returns the edges whose ranges end at or after `character`.
  std::span<const Edge> edges_from(char32_t character) const {
    return {std::ranges::lower_bound(edges, character, {}, &Edge::last), edges.end()};
  }
  // Returns the state after `character`, or -1.
  int32_t next(char32_t character) const {
    const std::span<const Edge> rest = edges_from(character);
    return !rest.empty() && rest[0].first <= character ? rest[0].target : -1;
  }
};

// State 0 is the start, and every state leads to an accepting state. So an automaton that accepts nothing has no
// states.
using Automaton = std::vector<State>;

// A string of numbers that identifies a state while an automaton is built.
using StateName = std::u32string;
// Adds an edge from the state that is being visited. Ranges must come in ascending order.
using Link = std::function<void(Range, const StateName&)>;
// Builds the automaton of all states reachable from `start`. `visit` adds a state's edges, and returns its label.
Automaton explore(const StateName& start, const std::function<int32_t(const StateName&, const Link&)>& visit,
                  Budget& budget);

// Builds the product automaton. `label_of` receives -1 for a side that does not accept, and must return -1 if neither
// does.
Automaton combine(const Automaton& a, const Automaton& b, const std::function<int32_t(int32_t, int32_t)>& label_of,
                  Budget& budget);
// These keep the labels of `a`.
Automaton intersect(const Automaton& a, const Automaton& b, Budget& budget);
Automaton subtract(const Automaton& a, const Automaton& b, Budget& budget);
Automaton unite(const Automaton& a, const Automaton& b, Budget& budget);
Automaton keep_labels(const Automaton& automaton, const std::function<bool(int32_t)>& keeps, Budget& budget);

// Accepts `texts`, each with its index as its label.
Automaton one_of(std::span<const std::u32string> texts, Budget& budget);
// Accepts at least `least` characters of `set`.
Automaton run_of(const CharacterSet& set, int32_t least, Budget& budget);
Automaton any_text(Budget& budget);

bool accepts(const Automaton& automaton, std::u32string_view text);
// Returns whether `automaton` accepts `count` different texts of at most `most_length` characters.
bool has_texts(const Automaton& automaton, int32_t most_length, int32_t count, Budget& budget);

}  // namespace dragonet::llm::constraint
