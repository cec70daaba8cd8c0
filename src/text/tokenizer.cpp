#include "text/tokenizer.h"

#include <algorithm>
#include <queue>
#include <utility>

#include "base/limits.h"
#include "text/pattern.h"

namespace dragonet::llm {
namespace {

constexpr char32_t kSentencePieceSpace = 0x2581;
// None in use has over 8, or an added token of over 100 bytes.
constexpr int64_t kMostSplitters = 32, kMostAddedBytes = 1024;

uint64_t pair_key(Token left, Token right) { return static_cast<uint64_t>(left) << 32U | static_cast<uint32_t>(right); }

}  // namespace

Result<std::shared_ptr<const Tokenizer>> Tokenizer::create(TokenizerData data) {
  auto tokenizer = std::make_shared<Tokenizer>(std::move(data));
  DGN_TRY(tokenizer->index());
  return tokenizer;
}

Status Tokenizer::index() {
  const auto exists = [&](Token token) { return token >= 0 && token < size(); };
  const auto may_exist = [&](Token token) { return token == -1 || exists(token); };
  DGN_REQUIRE(data_.bytes.size() == 256 && std::ranges::all_of(data_.bytes, may_exist) && may_exist(data_.unknown) &&
                  data_.merges.size() % 3 == 0 && std::ranges::all_of(data_.merges, exists) &&
                  std::ranges::all_of(data_.prefix, exists) &&
                  std::ranges::all_of(data_.added, exists, &AddedToken::id),
              "the tokenizer names a token that it lacks");
  DGN_TRY(expect_at_most(kMostSplitters, std::ssize(data_.splitters), "patterns in its tokenizer"));
  for (const Pattern& pattern : data_.splitters) DGN_TRY(validate(pattern));
  DGN_TRY(expect_at_most(size(), std::ssize(data_.added), "added tokens"));
  // Text comes to these by other ways than by being the same as their bytes.
  std::vector<bool> is_apart(size());
  is_special_.resize(size());
  for (const AddedToken& token : data_.added) {
    DGN_TRY(expect_at_most(kMostAddedBytes, std::ssize(data_.pieces[token.id]), "bytes in an added token"));
    DGN_LET(const std::u32string text, from_utf8(data_.pieces[token.id]));
    DGN_REQUIRE(!text.empty(), "an added token is empty");
    added_[text[0]].push_back({text, token});
    is_apart[token.id] = is_special_[token.id] = token.special;
  }
  for (auto& [first, tokens] : added_)
    std::ranges::stable_sort(tokens, std::greater(), [](const Added& token) { return token.text.size(); });
  for (const Token token : data_.bytes) {
    if (token >= 0 && data_.from_characters) is_apart[token] = true;
  }
  for (Token token = 0; token < size() && (data_.from_characters || data_.whole_words); ++token) {
    if (!is_apart[token]) by_piece_.emplace(data_.pieces[token], token);
  }
  for (size_t i = 0; i < data_.merges.size(); i += 3)
    merges_[pair_key(data_.merges[i], data_.merges[i + 1])] = {static_cast<int32_t>(i / 3), data_.merges[i + 2]};
  data_.merges = {};
  return {};
}

const Tokenizer::Added* Tokenizer::added_at(const Prompt& prompt, size_t at) const {
  const auto candidates = added_.find(prompt.text[at]);
  if (candidates == added_.end()) return nullptr;
  for (const Added& added : candidates->second) {
    if (!std::u32string_view(prompt.text).substr(at).starts_with(added.text)) continue;
    const auto quoted = prompt.is_quoted.begin() + static_cast<int64_t>(at);
    if (!added.token.special || std::count(quoted, quoted + std::ssize(added.text), true) == 0) return &added;
  }
  return nullptr;
}

Result<Tokens> Tokenizer::encode(const Prompt& prompt) const {
  const std::u32string_view text = prompt.text;
  Tokens tokens;
  size_t start = 0;
  for (size_t at = 0; at < text.size();) {
    const Added* added = added_at(prompt, at);
    if (added == nullptr) {
      ++at;
      continue;
    }
    size_t end = at;
    while (added->token.takes_space_before && end > start && is_white_space(text[end - 1])) --end;
    DGN_TRY(encode_stretch(text.substr(start, end - start), start == 0, tokens));
    tokens.push_back(added->token.id);
    at += added->text.size();
    while (added->token.takes_space_after && at < text.size() && is_white_space(text[at])) ++at;
    start = at;
  }
  DGN_TRY(encode_stretch(text.substr(start), start == 0, tokens));
  return tokens;
}

Result<Tokens> Tokenizer::encode(std::string_view text, bool adds_special_tokens) const {
  DGN_REQUIRE(std::ssize(text) <= kMaxTextBytes, "the text has ", text.size(), " bytes, and the limit is ",
              kMaxTextBytes, "; tokenize it in parts");
  DGN_LET(const std::u32string characters, from_utf8(text));
  Prompt prompt;
  prompt.add(characters, false);
  DGN_LET(Tokens tokens, encode(prompt));
  if (adds_special_tokens) tokens.insert(tokens.begin(), data_.prefix.begin(), data_.prefix.end());
  return tokens;
}

Status Tokenizer::encode_stretch(std::u32string_view text, bool is_first, Tokens& tokens) const {
  if (text.empty()) return {};
  std::u32string normal = compose_(text);
  if (data_.from_characters) std::ranges::replace(normal, kSentencePieceSpace, U' ');
  const LeadingSpace rule = data_.leading_space;
  const bool if_missing = rule == LeadingSpace::kEachWithout || (rule == LeadingSpace::kFirstWithout && is_first);
  if (rule == LeadingSpace::kEach || (if_missing && normal[0] != ' ')) normal.insert(0, 1, ' ');
  std::vector<std::u32string_view> words = {normal};
  for (const Pattern& pattern : data_.splitters) {
    for (const std::u32string_view word : std::exchange(words, {})) DGN_TRY(split(pattern, word, words));
  }
  for (const std::u32string_view word : words) {
    const auto whole = data_.whole_words ? by_piece_.find(to_utf8(word)) : by_piece_.end();
    whole != by_piece_.end() ? tokens.push_back(whole->second) : merge(symbols_of(word), tokens);
  }
  return {};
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

// Makes the merge of the lowest rank, the leftmost first, until there is none.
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

Result<std::string> Tokenizer::decode(std::span<const Token> tokens) const {
  std::string bytes;
  for (const Token token : tokens) {
    DGN_REQUIRE(token >= 0 && token < size(), "there is no token ", token, " in a vocabulary of ", size());
    bytes += data_.pieces[token];
  }
  if (adds_space() && bytes.starts_with(' ')) bytes.erase(0, 1);
  return take_characters(bytes, true);
}

std::string_view Tokenizer::reply_bytes(Token token, std::span<const Token> spelled) const {
  return token < size() && (!is_special_[token] || std::ranges::count(spelled, token) > 0) ? piece(token)
                                                                                           : std::string_view();
}

}  // namespace dragonet::llm
