// The three ways in which a tokenizer cuts one word into tokens.
#include <algorithm>
#include <queue>

#include "text/tokenizer.h"

namespace dragonet::llm {
namespace {

bool starts_character(std::string_view bytes, size_t at) {
  return at == bytes.size() || (static_cast<unsigned char>(bytes[at]) & 0xc0U) != 0x80;
}

}  // namespace

void Tokenizer::encode_word(Job& job, std::u32string_view word) const {
  if (data_.model == WordModel::kUnigram) {
    add_likeliest_pieces(job, to_utf8(word));
  } else if (data_.model == WordModel::kWordPiece) {
    const size_t count = job.tokens.size();
    if (std::ssize(word) <= data_.longest_word && add_longest_pieces(job, " " + to_utf8(word))) return;
    job.tokens.resize(count);
    job.tokens.push_back(data_.unknown);
  } else {
    const Token whole = data_.whole_words ? find_piece(job, to_utf8(word)) : -1;
    whole >= 0 ? job.tokens.push_back(whole) : merge(symbols_of(word), job.tokens);
  }
}

// Returns -1 if there is no such token. A vocabulary may list special tokens, which a user's text must never become.
Token Tokenizer::find_piece(const Job& job, std::string_view bytes) const {
  const auto found = by_piece_.find(bytes);
  return found == by_piece_.end() || (job.has_quotes && is_special_[found->second]) ? -1 : found->second;
}

Tokens Tokenizer::symbols_of(std::u32string_view word) const {
  Tokens symbols;
  for (const char32_t& character : word) {
    const std::string bytes = to_utf8({&character, 1});
    if (data_.from_characters && by_piece_.contains(bytes)) {
      symbols.push_back(by_piece_.at(bytes));
      continue;
    }
    for (const unsigned char byte : bytes) {
      const Token token = data_.bytes[byte] >= 0 ? data_.bytes[byte] : data_.unknown;
      if (token >= 0 && (token != data_.unknown || symbols.empty() || symbols.back() != token))
        symbols.push_back(token);
    }
  }
  return symbols;
}

// Applies the merge of the lowest rank, leftmost first, until none is left.
void Tokenizer::merge(Tokens symbols, Tokens& tokens) const {
  constexpr Token kGone = -1;
  const auto count = std::ssize(symbols);
  std::vector<int64_t> next(count);
  std::vector<int64_t> previous(count);
  using Candidate = std::pair<int32_t, int64_t>;  // A rank, and the place of its left symbol.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto merge_at = [&](int64_t left) -> const Merge* {
    if (left < 0 || next[left] == count) return nullptr;
    const auto found = merges_.find(pair_key(symbols[left], symbols[next[left]]));
    return found != merges_.end() ? &found->second : nullptr;
  };
  const auto consider = [&](int64_t left) {
    if (const Merge* possible = merge_at(left)) queue.emplace(possible->rank, left);
  };
  for (int64_t i = 0; i < count; ++i) {
    next[i] = i + 1;
    previous[i] = i - 1;
    consider(i);
  }
  while (!queue.empty()) {
    const auto [rank, left] = queue.top();
    queue.pop();
    const Merge* current = merge_at(left);
    if (current == nullptr || current->rank != rank) continue;
    symbols[left] = current->result;
    symbols[next[left]] = kGone;
    next[left] = next[next[left]];
    if (next[left] < count) previous[next[left]] = left;
    consider(previous[left]);
    consider(left);
  }
  std::ranges::remove_copy(symbols, std::back_inserter(tokens), kGone);
}

// WordPiece takes the longest piece at each position, and fails if there is none. `word` has a leading space.
bool Tokenizer::add_longest_pieces(Job& job, std::string_view word) const {
  // A word that itself begins with the continuation prefix can match a continuation piece.
  const size_t marked = word.substr(1).starts_with(data_.continuation) ? 1 + data_.continuation.size() : word.size();
  for (size_t at = 0; at < word.size();) {
    if (at > 0 && word[at] == ' ') return false;
    size_t end = std::min(word.size(), at + longest_piece_ + 1 + data_.continuation.size());
    Token token = -1;
    for (; end > std::max<size_t>(at, 1); --end) {
      const size_t start = at == 0 && end > marked ? marked : at;
      if (starts_character(word, end)) token = find_piece(job, word.substr(start, end - start));
      if (token >= 0) break;
    }
    if (token < 0) return false;
    job.tokens.push_back(token);
    at = end;
  }
  return true;
}

// Unigram finds the pieces with the greatest sum of scores, by Viterbi's algorithm.
void Tokenizer::add_likeliest_pieces(Job& job, std::string_view word) const {
  // The best path to a byte offset, and its last piece.
  struct Path {
    double score = 0;
    uint32_t start = 0;
    Token token = -1;
  };
  std::vector<Path> best(word.size() + 1);
  for (uint32_t start = 0; start < word.size(); ++start) {
    if (!starts_character(word, start)) continue;
    bool is_one_character = true;
    for (size_t end = start + 1; end <= word.size() && (is_one_character || end - start <= longest_piece_); ++end) {
      if (!starts_character(word, end)) continue;
      const Token token = find_piece(job, word.substr(start, end - start));
      if (token >= 0 || is_one_character) {
        const double score = (token >= 0 ? data_.scores[token] : unknown_score_) + best[start].score;
        if (best[end].token < 0 || score > best[end].score)
          best[end] = {score, start, token >= 0 ? token : data_.unknown};
      }
      is_one_character = false;
    }
  }
  // The path is read from its end, so its tokens are reversed afterwards.
  const auto count = std::ssize(job.tokens);
  for (size_t end = word.size(); end > 0;) {
    size_t start = best[end].start;
    if (best[end].token == data_.unknown) {
      while (start > 0 && best[start].token == data_.unknown) start = best[start].start;
      add_unknown(job, word.substr(start, end - start));
    } else {
      job.tokens.push_back(best[end].token);
    }
    end = start;
  }
  std::reverse(job.tokens.begin() + count, job.tokens.end());
}

// Adds a run of unknown characters as byte tokens in reverse order, or as the unknown token if a byte has no token.
void Tokenizer::add_unknown(Job& job, std::string_view bytes) const {
  const auto token_of = [&](unsigned char byte) { return data_.bytes[byte]; };
  if (find_piece(job, bytes) >= 0 || std::ranges::count(bytes, -1, token_of) > 0) {
    job.tokens.push_back(data_.unknown);
  } else {
    std::transform(bytes.rbegin(), bytes.rend(), std::back_inserter(job.tokens), token_of);
  }
}

}  // namespace dragonet::llm
