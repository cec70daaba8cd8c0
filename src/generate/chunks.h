#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/dims.h"

namespace dragonet::llm {

// Decides how to split tokens into chunks for a method's graphs, each of which takes a fixed number of tokens.
struct Chunking {
  std::vector<int64_t> lengths;  // Shortest first, from 1.
  int64_t most_padding = 0;
  bool is_on_cpu = false;

  // Returns the length of the graph to run first for `tokens` remaining tokens.
  int64_t next_length(int64_t tokens) const {
    // Each run reads all the weights, which takes about as long as computing this many tokens.
    const int64_t weights = is_on_cpu ? 6 : 48;
    if (tokens >= lengths.back()) return lengths.back();
    const auto padded = std::ranges::lower_bound(lengths, tokens);
    if (*padded == tokens) return tokens;
    const int64_t shorter = *(padded - 1);
    if (*padded - tokens > most_padding) return shorter;
    return divide_up(tokens, shorter) * (weights + shorter) < weights + *padded ? shorter : *padded;
  }
};

}  // namespace dragonet::llm
