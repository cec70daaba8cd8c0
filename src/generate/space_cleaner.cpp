#include "generate/space_cleaner.h"

#include <algorithm>
#include <iterator>

namespace dragonet::llm {

std::string SpaceCleaner::pass(std::string piece, bool is_end) {
  for (size_t index = 0; index < kPatterns.size(); ++index) {
    const std::string_view pattern = kPatterns[index];
    const std::string text = held_[index] + piece;
    std::string_view rest = text;
    piece.clear();
    while (!rest.empty()) {
      if (rest.starts_with(pattern)) {
        std::ranges::remove_copy(pattern, std::back_inserter(piece), ' ');
        rest.remove_prefix(pattern.size());
        continue;
      }
      if (!is_end && pattern.starts_with(rest)) break;
      piece += rest.front();
      rest.remove_prefix(1);
    }
    held_[index] = rest;
  }
  return piece;
}

}  // namespace dragonet::llm
