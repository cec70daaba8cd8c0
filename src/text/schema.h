// What a file holds of a tokenizer.
#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

namespace dragonet::llm {

using Token = int32_t;
using Tokens = std::vector<Token>;

// One instruction of a regular expression, which only ever goes forwards.
struct PatternStep {
  enum class Kind {
    kRun,       // From `least` to `most` characters of `set`, as many as will do.
    kNotAhead,  // The next character, if there is one, is not of `set`.
    kFork,      // Goes on, and if that fails, goes to `target`.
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

struct Pattern {
  std::vector<std::vector<int32_t>> sets;  // Each is the code points at which it starts and stops, in turn.
  std::vector<PatternStep> steps;

  void fields(auto& field) {
    field("sets", sets);
    field("steps", steps);
  }
};

// Unicode's tables for NFC, as flat tuples of code points. All are empty if text is not normalised.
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

// A token that is found in the text before anything else is done to that.
struct AddedToken {
  Token id = 0;
  bool special = false;
  bool takes_space_before = false, takes_space_after = false;

  void fields(auto& field) {
    field("id", id);
    field("special", special);
    field("takes_space_before", takes_space_before);
    field("takes_space_after", takes_space_after);
  }
};

// Which of the texts between added tokens get a space in front.
enum class LeadingSpace { kNone, kEach, kEachWithout, kFirstWithout };

inline std::span<const std::string_view> names_of(LeadingSpace /*tag*/) {
  static constexpr std::array<std::string_view, 4> kNames = {"none", "each", "each_without", "first_without"};
  return kNames;
}

struct TokenizerData {
  std::vector<std::string> pieces;  // The bytes of each token.
  Tokens bytes;                     // The token of each byte, or -1.
  Tokens merges;                    // Left, right and result, the first to be made first.
  std::vector<AddedToken> added;
  bool from_characters = false;  // As SentencePiece: merging starts from characters, and bytes are a last resort.
  bool whole_words = false;      // A word that is a token is taken without merging.
  Token unknown = -1;            // For a run of what has no token.
  LeadingSpace leading_space = LeadingSpace::kNone;
  Composition composition;
  std::vector<Pattern> splitters;  // Each cuts the words of the one before, around its matches.
  Tokens prefix;                   // What a plain text starts with.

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
  }
};

}  // namespace dragonet::llm
