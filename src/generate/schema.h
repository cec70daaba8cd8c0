// What a language model's file holds besides its methods. The methods are:
//
//   embed(token int64[1]) -> one row of embeddings
//   layers(L such rows, position int64[]) -> float32[L, width], for a few listed lengths L, one of which is 1.
//     It keeps the tokens' keys and values in its state, which has room for any L from any position in the context.
//     With adapters it also takes adapter int64[]: 0 for none, or 1 + an index into `adapters`.
//   head(float32[R, width]) -> float32[R, vocabulary], where R is 1, and optionally a short L for draft tokens.
//
// A model with an encoder also has one of the following, which fills the state that `layers` attends to, and returns
// the encoder's hidden states:
//
//   encode(tokens int64[S], length int64[]), for some listed S. The tokens after the first `length` are padding.
//   encode(features), for features of one shape.
//
// A model that takes photos also has vision(float32[1, 3, H, W]), which returns the embeddings of one tile.
#pragma once

#include "text/chat/schema.h"
#include "text/schema.h"

namespace dragonet::llm {

// Describes the states that are hard to roll back, because they do not keep a row for every token: the ring caches of
// sliding windows, and recurrent states.
struct Rewinding {
  std::vector<int32_t> states;
  // The rows of the smallest ring, and how many of a ring's rows its window does not need. Both are 0 if any state is
  // recurrent.
  int64_t ring_rows = 0, spare_rows = 0;

  // Returns how many rows of padding a run may write after its tokens.
  int64_t most_padding() const { return states.empty() ? INT64_MAX : spare_rows; }
  void fields(auto& field) {
    field("states", states);
    field("ring_rows", ring_rows);
    field("spare_rows", spare_rows);
  }
};

// When a reply is sampled rather than greedy. Giving a temperature, top_k, top_p or min_p always turns sampling on.
enum class Draws { kAlways, kWithSeed, kIfAsked };

inline std::span<const std::string_view> names_of(Draws /*tag*/) {
  static constexpr std::array<std::string_view, 3> kNames = {"always", "with_seed", "if_asked"};
  return kNames;
}

// The sampling defaults from the checkpoint's generation_config.json.
struct Defaults {
  Draws draws = Draws::kAlways;
  Tree settings = Tree::Map();  // A subset of the fields of Settings, by name.

  void fields(auto& field) {
    field("draws", draws);
    field("settings", settings);
  }
};

// How a model takes photos. Each tile gives `tile_tokens` embeddings, which replace those of as many copies of `token`.
struct PhotoData {
  Tree tiling;          // An image::Tiling, or null if the model takes no photos.
  std::string refusal;  // Why the compiled model takes no photos, although its checkpoint does.
  Token token = 0;
  int64_t tile_tokens = 0;
  // Whether attention among a tile's tokens is bidirectional. If so, the graph of `layers` for that many rows is used
  // only for tiles.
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
  bool cleans_up_spaces = false;   // Whether replies lose the spaces before punctuation.
  std::vector<TemplateData> chat;  // Up to two templates. The second is for chats with tools.
  Defaults defaults;
  Rewinding rewinding;
  // Whether speculative decoding on the CPU saves time and gives exactly the logits of one token at a time.
  bool speculates_on_cpu = false;
  std::vector<std::string> adapters;  // The adapters' names.
  // These two apply if an encoder takes the prompt. They are the decoder's first tokens, and whether a reply that
  // reaches max_new_tokens must end with a stop token. As in `transformers`, that stop token and all start tokens but
  // the first count as new tokens.
  Tokens start_tokens;
  bool forces_stop_token = false;
  PhotoData photos;

  void fields(auto& field) {
    field("architecture", architecture);
    field("context", context);
    field("stop_tokens", stop_tokens);
    field("tokenizer", tokenizer);
    field("cleans_up_spaces", cleans_up_spaces);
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
