#include "text/constraint/text_sets.h"

#include <algorithm>

namespace dragonet::llm::constraint {

int32_t TextSets::add(Cell cell) {
  cells_.push_back(cell);
  return static_cast<int32_t>(cells_.size() - 1);
}

int32_t TextSets::append(int32_t text, char32_t character) { return add({character, kNone, text}); }

// Copies the cells on the path to the text, and shares all others.
int32_t TextSets::insert(int32_t set, int32_t text) {
  std::u32string backwards;
  for (; text != kNone; text = cells_[text].sibling) backwards += cells_[text].character;
  const int32_t root = add(set != kNone ? cells_[set] : Cell());
  int32_t last = root;
  for (; !backwards.empty(); backwards.pop_back()) {
    const char32_t character = backwards.back();
    for (int32_t Cell::* link = &Cell::child;; link = &Cell::sibling) {
      const int32_t old = cells_[last].*link;
      const bool is_missing = old == kNone || cells_[old].character > character;
      const int32_t copy = add(is_missing ? Cell{character, kNone, old} : cells_[old]);
      cells_[last].*link = copy;
      last = copy;
      if (cells_[last].character == character) break;
    }
  }
  cells_[last].ends_text = true;
  return root;
}

int32_t TextSets::after(int32_t set, char32_t character) const {
  int32_t child = set != kNone ? cells_[set].child : kNone;
  while (child != kNone && cells_[child].character < character) child = cells_[child].sibling;
  return child != kNone && cells_[child].character == character ? child : kNone;
}

bool TextSets::has_unused(const Lexeme& lexeme, const Scan& scan, int32_t set) {
  if (set == kNone) return true;
  const Automaton& states = lexeme.automaton;
  searches_.clear();
  // Returns whether an unused text ends here, and queues the search for longer texts.
  const auto visit = [&](int32_t state, int32_t room, int32_t rest) {
    searches_.push_back({state, room, rest, {0, kLastCharacter}});
    return states[state].accepts() && !cells_[rest].ends_text;
  };
  if (scan.decoder.stage <= CharacterDecoder::Stage::kBeforeQuote && visit(scan.state, scan.room, set)) return true;
  for (const Range& range : scan.decoder.candidates()) {
    if (range.first <= range.last) searches_.push_back({scan.state, scan.room, set, range});
  }
  while (!searches_.empty()) {
    const Search search = searches_.back();
    searches_.pop_back();
    int32_t child = cells_[search.set].child;
    for (const Edge& edge : states[search.state].edges_from(search.next.first)) {
      if (states[edge.target].distance >= search.room) continue;
      // The loop ends at the first character that no used text has, so the number of used texts bounds its length.
      for (char32_t next = std::max(edge.first, search.next.first); next <= std::min(edge.last, search.next.last);
           ++next) {
        while (child != kNone && cells_[child].character < next) child = cells_[child].sibling;
        if (child == kNone || cells_[child].character != next || visit(edge.target, search.room - 1, child))
          return true;
      }
    }
  }
  return false;
}

}  // namespace dragonet::llm::constraint
