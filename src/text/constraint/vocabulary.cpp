#include "text/constraint/vocabulary.h"

#include <algorithm>

#include "text/constraint/character_decoder.h"

namespace dragonet::llm::constraint {
namespace {

bool continues_character(char byte) { return (static_cast<uint8_t>(byte) & 0xc0U) == 0x80; }

int64_t characters_touched(std::string_view bytes) {
  return std::ssize(bytes) - std::ranges::count_if(bytes.substr(1), continues_character);
}

}  // namespace

Vocabulary::Vocabulary(const Tokenizer& tokenizer, int64_t size, Tokens stop_tokens, const Tokens& visible_specials)
    : bytes_(size), stop_tokens_(std::move(stop_tokens)) {
  std::erase_if(stop_tokens_, [&](Token token) { return token < 0 || token >= size; });
  for (Token token = 0; token < size; ++token) {
    const std::string_view bytes = tokenizer.reply_bytes(token, visible_specials);
    if (bytes.size() <= kMostBytes) bytes_[token] = bytes;
  }
  for (const Token token : stop_tokens_) bytes_[token] = {};
  find_alphabet();
  std::array<Tokens, kTries> groups;
  for (Token token = 0; token < size; ++token) {
    if (bytes_[token].empty()) continue;
    groups[std::ranges::lower_bound(kLengths, characters_touched(bytes_[token])) - kLengths.begin()].push_back(token);
  }
  for (size_t i = 0; i < groups.size(); ++i) tries_[i] = trie_of(std::move(groups[i]));
}

// Some vocabularies lack a token for a few bytes, and some have only whole characters.
void Vocabulary::find_alphabet() {
  std::array<bool, 256> has_byte = {};
  for (const std::string_view bytes : bytes_) {
    if (bytes.size() == 1) has_byte[static_cast<uint8_t>(bytes[0])] = true;
  }
  const bool ends_any_character = std::count(&has_byte[0x80], &has_byte[0xc0], true) == 0x40;
  CharacterSet written;
  for (std::string_view& bytes : bytes_) {
    if (bytes.empty() || (ends_any_character && characters_touched(bytes) > 1)) continue;
    if (const Result<std::u32string> characters = from_utf8(bytes); characters.ok()) {
      if (characters->size() == 1) written.push_back({characters->front(), characters->front()});
    } else if (!ends_any_character) {
      bytes = {};
    } else if (bytes.size() == 1) {
      CharacterDecoder decoder;
      char32_t unused = 0;
      decoder.read(bytes[0], false, unused);
      if (const Range range = decoder.candidates()[0]; range.first <= range.last) written.push_back(range);
    }
  }
  alphabet_ = complement(unite(complement(unite(written, {})), {{0xd800, 0xdfff}}));
}

TokenTrie Vocabulary::trie_of(Tokens tokens) const {
  std::ranges::sort(tokens, {}, [&](Token token) { return bytes_[token]; });
  TokenTrie trie = {{{0, 0, 0}}, std::move(tokens)};
  std::vector<size_t> path = {0};
  const auto leave_until = [&](size_t length) {
    for (; path.size() > length; path.pop_back()) trie.nodes[path.back()].end = static_cast<int32_t>(trie.nodes.size());
  };
  std::string_view previous;
  for (int32_t i = 0; i < std::ssize(trie.tokens); ++i) {
    const std::string_view bytes = bytes_[trie.tokens[i]];
    const size_t common = std::ranges::mismatch(bytes, previous).in1 - bytes.begin();
    leave_until(common + 1);
    for (const char byte : bytes.substr(common)) {
      path.push_back(trie.nodes.size());
      trie.nodes.push_back({0, i, static_cast<uint8_t>(byte)});
    }
    previous = bytes;
  }
  leave_until(0);
  trie.nodes.push_back({0, static_cast<int32_t>(trie.tokens.size()), 0});
  return trie;
}

}  // namespace dragonet::llm::constraint
