// The stored form of a tokenizer.
#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

namespace dragonet::llm {

using Token = int32_t;
using Tokens = std::vector<Token>;

// One instruction of a regular expression. Jumps only go forwards.
struct PatternStep {
  enum class Kind {
    kRun,       // From `least` to `most` characters of `set`, greedily.
    kNotAhead,  // The next character, if there is one, is not of `set`.
    kFork,      // Tries the next step, and goes to `target` if that fails.
    kJump,
  };

  Kind kind = Kind::kRun;
  int32_t set = 0, least = 1, most = 1, target = 0;

  void fields(auto& field) {
    field("kind", kind);
    field("set", set);
    field("least", least);
    field("most", most);
    field("target", target);
  }
};

inline std::span<const std::string_view> names_of(PatternStep::Kind /*tag*/) {
  static constexpr std::array<std::string_view, 4> kNames = {"run", "not_ahead", "fork", "jump"};
  return kNames;
}

// The code points at which a set's ranges start and stop, alternately.
using CharacterSet = std::vector<int32_t>;

// What happens to a pattern's matches when it splits a text into words, as in the `tokenizers` library's Split.
enum class Matches { kIsolated, kRemoved, kMergedWithPrevious, kMergedWithNext, kContiguous };

inline std::span<const std::string_view> names_of(Matches /*tag*/) {
  static constexpr std::array<std::string_view, 5> kNames = {"isolated", "removed", "merged_with_previous",
                                                             "merged_with_next", "contiguous"};
  return kNames;
}

struct Pattern {
  std::vector<CharacterSet> sets;
  std::vector<PatternStep> steps;
  Matches matches = Matches::kIsolated;
  bool is_inverted = false;  // The stretches between the matches count as the matches.

  void fields(auto& field) {
    field("sets", sets);
    field("steps", steps);
    field("matches", matches);
    field("is_inverted", is_inverted);
  }
};

// Unicode's tables for NFC and NFD, as flat tuples of code points. All are empty if text is not normalised.
struct Composition {
  std::vector<int32_t> classes;         // A mark and its combining class.
  std::vector<int32_t> decompositions;  // A character and its two parts, the second of which may be 0.
  std::vector<int32_t> compositions;    // The same, for those that NFC puts together again.

  void fields(auto& field) {
    field("classes", classes);
    field("decompositions", decompositions);
    field("compositions", compositions);
  }
};

// One change to a text before it is cut into words.
struct NormalizerStep {
  enum class Kind {
    kCompose,    // NFC.
    kDecompose,  // NFD.
    kMap,        // Replaces characters by `rules`.
    kReplace,    // Replaces each match of `pattern` with `text`.
    kSurround,   // Puts `text` on both sides of each match of `pattern`.
    kPrepend,    // Puts `text` before a text that is not empty.
    kStripLeft,
    kStripRight,
  };

  Kind kind = Kind::kCompose;
  Pattern pattern;
  std::string text;
  std::vector<std::string> rules;  // Alternating texts and their replacements.
  // With these, `rules` apply to short grapheme clusters as a whole. There is a set for each `ClusterClass`.
  std::vector<CharacterSet> cluster_classes;

  void fields(auto& field) {
    field("kind", kind);
    field("pattern", pattern);
    field("text", text);
    field("rules", rules);
    field("cluster_classes", cluster_classes);
  }
};

inline std::span<const std::string_view> names_of(NormalizerStep::Kind /*tag*/) {
  static constexpr std::array<std::string_view, 8> kNames = {"compose",  "decompose", "map",        "replace",
                                                             "surround", "prepend",   "strip_left", "strip_right"};
  return kNames;
}

// A token that is matched in the text before the text is split into words.
struct AddedToken {
  Token id = 0;
  bool special = false;
  bool takes_space_before = false, takes_space_after = false;
  bool is_normalized = false;  // It is found in the normalised text.
  bool is_single_word = false;
  std::string text;  // The text to match, if it differs from the token's piece.

  void fields(auto& field) {
    field("id", id);
    field("special", special);
    field("takes_space_before", takes_space_before);
    field("takes_space_after", takes_space_after);
    field("is_normalized", is_normalized);
    field("is_single_word", is_single_word);
    field("text", text);
  }
};

// The bytes by which a token is looked up when encoding, if they differ from the bytes that it decodes to. `text` is
// empty if the token is never looked up.
struct Spelling {
  Token id = 0;
  std::string text;

  void fields(auto& field) {
    field("id", id);
    field("text", text);
  }
};

// How a word is cut into tokens.
enum class WordModel { kBytePairs, kWordPiece, kUnigram };

inline std::span<const std::string_view> names_of(WordModel /*tag*/) {
  static constexpr std::array<std::string_view, 3> kNames = {"bpe", "wordpiece", "unigram"};
  return kNames;
}

// Which words, or texts between added tokens, get a leading space. "Without" means only if they lack one.
enum class LeadingSpace { kNone, kEach, kEachWithout, kFirstWithout };

inline std::span<const std::string_view> names_of(LeadingSpace /*tag*/) {
  static constexpr std::array<std::string_view, 4> kNames = {"none", "each", "each_without", "first_without"};
  return kNames;
}

struct TokenizerData {
  std::vector<std::string> pieces;  // The bytes of each token.
  Tokens bytes;                     // The token of each byte, or -1.
  Tokens merges;                    // Triples of left, right and result, in order of priority.
  std::vector<AddedToken> added;
  bool from_characters = false;  // As SentencePiece: merging starts from characters, and bytes are a last resort.
  bool whole_words = false;      // A word that is a token is taken without merging.
  Token unknown = -1;            // Replaces a run of characters that have no token.
  LeadingSpace leading_space = LeadingSpace::kNone;
  Composition composition;
  std::vector<Pattern> splitters;      // Each pattern splits the words that the previous one produced.
  Tokens prefix, suffix;               // What a plain text starts and ends with.
  int32_t splitters_before_space = 0;  // How many of `splitters` run before `leading_space` is applied.
  std::vector<NormalizerStep> normalizers = {NormalizerStep{}};
  CharacterSet word_characters;  // None of these may touch an added token that is a single word.
  WordModel model = WordModel::kBytePairs;
  std::vector<Spelling> spellings;
  // Unigram's log probability of each token.
  std::vector<double> scores;
  // A WordPiece that starts a word has a space in front. The vocabulary marked the others with `continuation`.
  std::string continuation;
  int32_t longest_word = 0;  // In characters. To WordPiece, a longer word is unknown.

  void fields(auto& field) {
    field("pieces", pieces);
    field("bytes", bytes);
    field("merges", merges);
    field("added", added);
    field("from_characters", from_characters);
    field("whole_words", whole_words);
    field("unknown", unknown);
    field("leading_space", leading_space);
    field("composition", composition);
    field("splitters", splitters);
    field("prefix", prefix);
    field("suffix", suffix);
    field("splitters_before_space", splitters_before_space);
    field("normalizers", normalizers);
    field("word_characters", word_characters);
    field("model", model);
    field("spellings", spellings);
    field("scores", scores);
    field("continuation", continuation);
    field("longest_word", longest_word);
  }
};

}  // namespace dragonet::llm
