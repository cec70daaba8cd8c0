// The keys that an object has so far, or the items of an array in which they must differ.
#pragma once

#include "text/constraint/scanner.h"

namespace dragonet::llm::constraint {

// Holds texts, and sets of them as tries. Each is named by a number, and stays as it is when a larger one is made from
// it, so that a parser's threads can share them. kNone is the empty text and the empty set.
class UsedTexts {
 public:
  int32_t append(int32_t text, char32_t character);
  int32_t insert(int32_t set, int32_t text);
  // Returns the set of what follows `character` in the texts of `set`.
  int32_t after(int32_t set, char32_t character) const;
  bool has_empty_text(int32_t set) const { return set != kNone && cells_[set].ends_text; }
  // Returns whether the rest of the lexeme, from `scan` on, can be a text that `set` lacks.
  bool has_unused(const Lexeme& lexeme, const Scan& scan, int32_t set);

  size_t size() const { return cells_.size(); }
  // Forgets all that was made since it had this size.
  void shrink(size_t size) { cells_.resize(size); }

 private:
  // A node of a trie, with its first child and its next sibling in rising order. In a text, `sibling` is what precedes.
  struct Cell {
    char32_t character = 0;
    int32_t child = kNone, sibling = kNone;
    bool ends_text = false;
  };
  struct Search {
    int32_t state, room, set;
    Range next;
  };

  int32_t add(Cell cell);

  std::vector<Cell> cells_;
  std::vector<Search> searches_;
};

}  // namespace dragonet::llm::constraint
