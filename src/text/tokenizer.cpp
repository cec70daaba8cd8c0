#include "text/tokenizer.h"

#include <algorithm>
#include <utility>

#include "base/limits.h"
#include "text/pattern.h"

namespace dragonet::llm {
namespace {

constexpr char32_t kSentencePieceSpace = 0x2581;
// No known tokenizer has over 8 splitters, or an added token of over 100 bytes.
constexpr int64_t kMostSplitters = 32, kMostAddedBytes = 1024;
// At each position, WordPiece and Unigram try every length up to the longest piece's. No known piece has over 100
// bytes.
constexpr int64_t kMostPieceBytes = 256;
// Unigram scores an unknown character this much below its least likely token.
constexpr double kUnknownPenalty = 10;

Result<std::vector<std::u32string_view>> split_by_all(std::span<const Pattern> patterns, std::u32string_view text) {
  std::vector<std::u32string_view> words = {text};
  for (const Pattern& pattern : patterns) {
    for (const std::u32string_view word : std::exchange(words, {})) DGN_TRY(split(pattern, word, words));
  }
  return words;
}

}  // namespace

Result<std::shared_ptr<const Tokenizer>> Tokenizer::create(TokenizerData data) {
  auto tokenizer = std::make_shared<Tokenizer>(std::move(data));
  DGN_TRY(tokenizer->validate_data());
  DGN_TRY(tokenizer->normalizer_.add_steps(tokenizer->data_.normalizers));
  DGN_TRY(tokenizer->index_added());
  DGN_TRY(tokenizer->index_pieces());
  return tokenizer;
}

Status Tokenizer::validate_data() const {
  const auto exists = [&](Token token) { return token >= 0 && token < size(); };
  const auto may_exist = [&](Token token) { return token == -1 || exists(token); };
  DGN_REQUIRE(data_.bytes.size() == 256 && std::ranges::all_of(data_.bytes, may_exist) &&
                  (data_.model == WordModel::kBytePairs ? may_exist(data_.unknown) : exists(data_.unknown)) &&
                  data_.merges.size() % 3 == 0 && std::ranges::all_of(data_.merges, exists) &&
                  std::ranges::all_of(data_.prefix, exists) && std::ranges::all_of(data_.suffix, exists) &&
                  std::ranges::all_of(data_.added, exists, &AddedToken::id) &&
                  std::ranges::all_of(data_.spellings, exists, &Spelling::id),
              "the tokenizer names a token that it lacks");
  DGN_REQUIRE(data_.model != WordModel::kUnigram || std::ssize(data_.scores) == size(), "a token has no score");
  DGN_TRY(expect_at_most(kMostSplitters, std::ssize(data_.splitters), "patterns in its tokenizer"));
  DGN_REQUIRE(data_.splitters_before_space >= 0 && data_.splitters_before_space <= std::ssize(data_.splitters),
              "the tokenizer names a pattern that it lacks");
  for (const Pattern& pattern : data_.splitters) DGN_TRY(validate(pattern));
  DGN_TRY(expect_at_most(kMostPieceBytes, std::ssize(data_.continuation), "bytes in its continuation prefix"));
  return expect_at_most(size(), std::ssize(data_.added), "added tokens");
}

Status Tokenizer::index_added() {
  is_special_.resize(size());
  for (const AddedToken& token : data_.added) {
    const std::string& bytes = token.text.empty() ? data_.pieces[token.id] : token.text;
    DGN_TRY(expect_at_most(kMostAddedBytes, std::ssize(bytes), "bytes in an added token"));
    DGN_LET(std::u32string text, from_utf8(bytes));
    DGN_REQUIRE(!text.empty(), "an added token is empty");
    is_special_[token.id] = token.special;
    if (!token.is_normalized || token.special) added_[text[0]].push_back({text, token});
    if (!token.is_normalized) continue;
    DGN_LET(text, normalizer_(text));
    if (!text.empty()) normal_added_[text[0]].push_back({text, token});
  }
  for (AddedTokens* all : {&added_, &normal_added_}) {
    for (auto& [first, tokens] : *all)
      std::ranges::stable_sort(tokens, std::greater(), [](const Added& token) { return token.text.size(); });
  }
  return {};
}

Status Tokenizer::index_pieces() {
  const bool has_pairs = data_.model == WordModel::kBytePairs;
  // Marks the tokens that are not looked up by their own bytes: special tokens, byte fallbacks and those with a
  // spelling.
  std::vector<bool> is_apart = has_pairs ? is_special_ : std::vector<bool>(size());
  for (const Token token : data_.bytes) {
    if (token >= 0 && data_.from_characters) is_apart[token] = true;
  }
  for (const Spelling& spelling : data_.spellings) {
    is_apart[spelling.id] = true;
    if (!spelling.text.empty()) by_piece_.emplace(spelling.text, spelling.id);
  }
  if (!has_pairs || data_.from_characters || data_.whole_words) {
    by_piece_.reserve(size());
    for (Token token = 0; token < size(); ++token) {
      if (!is_apart[token]) by_piece_.emplace(data_.pieces[token], token);
    }
  }
  for (size_t i = 0; i < data_.merges.size(); i += 3)
    merges_[pair_key(data_.merges[i], data_.merges[i + 1])] = {static_cast<int32_t>(i / 3), data_.merges[i + 2]};
  data_.merges = {};
  if (!data_.scores.empty()) unknown_score_ = std::ranges::min(data_.scores) - kUnknownPenalty;
  const bool prepends =
      std::ranges::count(data_.normalizers, NormalizerStep::Kind::kPrepend, &NormalizerStep::kind) > 0;
  adds_space_ = data_.model == WordModel::kWordPiece ||
                (data_.from_characters && (prepends || data_.leading_space != LeadingSpace::kNone));
  if (has_pairs) return {};
  for (const auto& [bytes, token] : by_piece_) longest_piece_ = std::max(longest_piece_, bytes.size());
  return expect_at_most(kMostPieceBytes, static_cast<int64_t>(longest_piece_), "bytes in a token");
}

// Unless `is_normal`, `text` is the whole prompt.
const Tokenizer::Added* Tokenizer::added_at(const Job& job, std::u32string_view text, size_t at, bool is_normal) const {
  const AddedTokens& all = is_normal ? normal_added_ : added_;
  const auto candidates = all.find(text[at]);
  if (candidates == all.end()) return nullptr;
  for (const Added& added : candidates->second) {
    if (!text.substr(at).starts_with(added.text)) continue;
    if (!added.token.special) return &added;
    // Normalising loses the is_quoted flags, so if the prompt has any, every special token is matched before
    // normalising.
    if (is_normal != (added.token.is_normalized && !job.has_quotes)) continue;
    if (is_normal) return &added;
    const auto quoted = job.prompt.is_quoted.begin() + static_cast<int64_t>(at);
    if (std::count(quoted, quoted + std::ssize(added.text), true) == 0) return &added;
  }
  return nullptr;
}

Status Tokenizer::encode_around_added(Job& job, std::u32string_view text, bool is_first, bool is_normal) const {
  const auto is_in_word = [&](size_t at) { return at < text.size() && contains(data_.word_characters, text[at]); };
  size_t start = 0;
  for (size_t at = 0; at < text.size();) {
    const Added* added = added_at(job, text, at, is_normal);
    size_t end = std::exchange(at, at + (added != nullptr ? added->text.size() : 1));
    if (added == nullptr || (added->token.is_single_word && (is_in_word(end - 1) || is_in_word(at)))) continue;
    while (added->token.takes_space_before && end > start && is_white_space(text[end - 1])) --end;
    DGN_TRY(encode_stretch(job, text.substr(start, end - start), is_first && start == 0, is_normal));
    job.tokens.push_back(added->token.id);
    while (added->token.takes_space_after && at < text.size() && is_white_space(text[at])) ++at;
    start = at;
  }
  return encode_stretch(job, text.substr(start), is_first && start == 0, is_normal);
}

Status Tokenizer::encode_stretch(Job& job, std::u32string_view text, bool is_first, bool is_normal) const {
  if (text.empty()) return {};
  if (is_normal) return encode_words(job, text, is_first);
  DGN_LET(const std::u32string normal, normalizer_(text));
  return encode_around_added(job, normal, is_first, true);
}

Status Tokenizer::encode_words(Job& job, std::u32string_view text, bool is_first) const {
  const std::span splitters = data_.splitters;
  DGN_LET(const auto parts, split_by_all(splitters.first(data_.splitters_before_space), text));
  for (const std::u32string_view part : parts) {
    std::u32string spaced(part);
    if (data_.from_characters) std::ranges::replace(spaced, kSentencePieceSpace, U' ');
    const LeadingSpace rule = data_.leading_space;
    const bool if_missing = rule == LeadingSpace::kEachWithout ||
                            (rule == LeadingSpace::kFirstWithout && is_first && part.data() == text.data());
    if (rule == LeadingSpace::kEach || (if_missing && spaced[0] != ' ')) spaced.insert(0, 1, ' ');
    DGN_LET(const auto words, split_by_all(splitters.subspan(data_.splitters_before_space), spaced));
    for (const std::u32string_view word : words) encode_word(job, word);
  }
  return {};
}

Result<Tokens> Tokenizer::encode(const Prompt& prompt) const {
  Job job{prompt, std::count(prompt.is_quoted.begin(), prompt.is_quoted.end(), true) > 0, {}};
  DGN_TRY(encode_around_added(job, prompt.text, true, false));
  return std::move(job.tokens);
}

Result<Tokens> Tokenizer::encode(std::string_view text, bool adds_special_tokens) const {
  DGN_REQUIRE(std::ssize(text) <= kMaxTextBytes, "the text has ", text.size(), " bytes, and the limit is ",
              kMaxTextBytes, "; tokenize it in parts");
  DGN_LET(const std::u32string characters, from_utf8(text));
  Prompt prompt;
  prompt.add(characters, false);
  DGN_LET(Tokens tokens, encode(prompt));
  if (!adds_special_tokens) return tokens;
  tokens.insert(tokens.begin(), data_.prefix.begin(), data_.prefix.end());
  tokens.insert(tokens.end(), data_.suffix.begin(), data_.suffix.end());
  return tokens;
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

std::string_view Tokenizer::reply_bytes(Token token, std::span<const Token> visible_specials) const {
  return token < size() && (!is_special_[token] || std::ranges::count(visible_specials, token) > 0)
             ? piece(token)
             : std::string_view();
}

}  // namespace dragonet::llm
