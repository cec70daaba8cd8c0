// What a language model's file holds beside its methods, which are:
//
//   embed(token int64[1]) -> one row
//   layers(L such rows, position int64[]) -> float32[L, width], for some listed lengths L, of which one is 1.
//     It keeps what it needs of the tokens in its state, and has room for any L from a position within the context.
//     With adapters it also takes adapter int64[]: 0 for none, or a place in `adapters`, counted from 1.
//   head(float32[R, width]) -> float32[R, vocabulary], where R is 1, and perhaps also one short L to try guesses with.
//
// A model with an encoder also has one of these, which fills the state that `layers` attends to, and gives the
// encoder's hidden states:
//
//   encode(tokens int64[S], length int64[]), for some listed S. The tokens after the first `length` are padding.
//   encode(features), for features of one shape.
//
// A model that takes photos also has vision(float32[1, 3, H, W]) -> some rows such as `embed` gives, for one tile.
#pragma once

#include "text/chat/schema.h"
#include "text/schema.h"

namespace dragonet::llm {

// The states that do not keep a row for every token: the rings of sliding windows, and recurrent states.
struct Rewinding {
  std::vector<int32_t> states;
  // The rows of the smallest ring, and how many of a ring's rows its window does not need. 0 if any state is recurrent.
  int64_t ring_rows = 0, spare_rows = 0;

  // How many rows a run may have after its tokens.
  int64_t most_padding() const { return states.empty() ? INT64_MAX : spare_rows; }
  void fields(auto& field) {
    field("states", states);
    field("ring_rows", ring_rows);
    field("spare_rows", spare_rows);
  }
};

// When a reply is sampled, and not greedy. Giving a temperature, top_k, top_p or min_p always asks for that.
enum class Draws { kAlways, kWithSeed, kIfAsked };

inline std::span<const std::string_view> names_of(Draws /*tag*/) {
  static constexpr std::array<std::string_view, 3> kNames = {"always", "with_seed", "if_asked"};
  return kNames;
}

// What the checkpoint's generation_config.json says of sampling.
struct Defaults {
  Draws draws = Draws::kAlways;
  Tree settings = Tree::Map();  // Some of those in settings.h, by name.

  void fields(auto& field) {
    field("draws", draws);
    field("settings", settings);
  }
};

// How a model takes photos. Each tile of one gives `tile_tokens` rows, in place of those of as many `token`s.
struct PhotoData {
  Tree tiling;          // As media/image/tiling.h has it. It is null if the model takes no photos.
  std::string refusal;  // Why it takes none, if its checkpoint does.
  Token token = 0;
  int64_t tile_tokens = 0;
  // Whether a tile's tokens all see each other. The form of `layers` for that many rows is then theirs alone.
  bool are_mutual = false;

  void fields(auto& field) {
    field("tiling", tiling);
    field("refusal", refusal);
    field("token", token);
    field("tile_tokens", tile_tokens);
    field("are_mutual", are_mutual);
  }
};

struct ModelData {
  std::string architecture;
  int64_t context = 0;
  Tokens stop_tokens;
  TokenizerData tokenizer;
  std::vector<TemplateData> chat;  // No template, one, or also a second for chats with tools.
  Defaults defaults;
  Rewinding rewinding;
  // Whether on the CPU a pass over guesses gives the very logits of one token at a time, and saves time.
  bool speculates_on_cpu = false;
  std::vector<std::string> adapters;  // Their names.
  // With an encoder, which takes the prompt: the decoder's first tokens, and whether a stop token takes the last place
  // of a reply that reaches max_new_tokens. As in `transformers`, that and all but the first start token count as new.
  Tokens start_tokens;
  bool forces_stop_token = false;
  PhotoData photos;

  void fields(auto& field) {
    field("architecture", architecture);
    field("context", context);
    field("stop_tokens", stop_tokens);
    field("tokenizer", tokenizer);
    field("chat", chat);
    field("defaults", defaults);
    field("rewinding", rewinding);
    field("speculates_on_cpu", speculates_on_cpu);
    field("adapters", adapters);
    field("start_tokens", start_tokens);
    field("forces_stop_token", forces_stop_token);
    field("photos", photos);
  }
};

}  // namespace dragonet::llm
