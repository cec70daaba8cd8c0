// What a caller asks of one reply.
#pragma once

#include "generate/sampler.h"

namespace dragonet::llm {

// What happens to a chat that is too long for the context.
enum class WhenFull { kError, kDropOldest };

inline std::span<const std::string_view> names_of(WhenFull /*tag*/) {
  static constexpr std::array<std::string_view, 2> kNames = {"error", "drop_oldest"};
  return kNames;
}

struct Settings {
  Sampling sampling;
  int64_t max_new_tokens = INT64_MAX;
  int64_t min_new_tokens = 0;     // Stop tokens are suppressed until this many, unless the reply is constrained.
  std::vector<std::string> stop;  // Each ends the reply, and is left out of it.
  Tree json_schema;               // What the reply must satisfy: a schema, its JSON as text, or null.
  Tree regex;                     // A pattern that the whole reply must match, or null.
  Tree tool_choice;               // See text/reply/tools.h.
  WhenFull when_full = WhenFull::kError;
  std::string adapter;  // Empty for the base model.

  bool is_constrained() const {
    return json_schema.as<std::monostate>() == nullptr || regex.as<std::monostate>() == nullptr;
  }
  void fields(auto& field) {
    sampling.fields(field);
    field("max_new_tokens", max_new_tokens);
    field("min_new_tokens", min_new_tokens);
    field("stop", stop);
    field("json_schema", json_schema);
    field("regex", regex);
    field("tool_choice", tool_choice);
    field("when_full", when_full);
    field("adapter", adapter);
  }
};

// Parses the settings that `given` names, and takes the rest from the checkpoint. Without a seed, it picks a random
// seed.
Result<Settings> settings_from(const Tree& given, const Defaults& defaults);

}  // namespace dragonet::llm
