// Tracks an object's keys so far, or the items of a uniqueItems array, so that none is repeated.
#pragma once

#include "text/constraint/scanner.h"

namespace dragonet::llm::constraint {

// Stores texts, and sets of texts as persistent tries. Each is identified by an index, and is unchanged when a larger
// one is built from it, so a parser's threads can share them. kNone is both the empty text and the empty set.
class TextSets {
 public:
  int32_t append(int32_t text, char32_t character);
  int32_t insert(int32_t set, int32_t text);
  // Returns the suffixes after `character` of the texts in `set` that start with it.
  int32_t after(int32_t set, char32_t character) const;
  bool has_empty_text(int32_t set) const { return set != kNone && cells_[set].ends_text; }
  // Returns whether the rest of the lexeme, from `scan` on, can be a text that `set` lacks.
  bool has_unused(const Lexeme& lexeme, const Scan& scan, int32_t set);

  size_t size() const { return cells_.size(); }
  // Discards everything that was added since `size()` returned this value.
  void shrink(size_t size) { cells_.resize(size); }

 private:
  // A trie node, with its first child and its next sibling in ascending order. In a text, `sibling` links to the
  // previous character.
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
