#pragma once

#include <array>
#include <string>
#include <string_view>

namespace dragonet::llm {

// Removes the spaces before punctuation and contractions from a reply that comes in pieces. The pieces, joined, are
// what `clean_up_tokenization_spaces` makes of the whole reply in `transformers`.
class SpaceCleaner {
 public:
  // Returns the text that later pieces cannot change, and holds back the rest unless `is_end`.
  std::string pass(std::string piece, bool is_end);

 private:
  // Each pattern loses its spaces. The order matters, because each is sought in the result of the one before.
  static constexpr std::array<std::string_view, 10> kPatterns = {" .",   " ?",  " !",  " ,",   " ' ",
                                                                 " n't", " 'm", " 's", " 've", " 're"};

  std::array<std::string, kPatterns.size()> held_;  // For each pattern, the text that may be its start.
};

}  // namespace dragonet::llm
