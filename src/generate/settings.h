// What a caller asks of one reply.
#pragma once

#include "generate/sampler.h"

namespace dragonet::llm {

struct Settings {
  Sampling sampling;
  int64_t max_new_tokens = INT64_MAX;
  std::vector<std::string> stop;  // Each ends the reply, and is left out of it.
  Tree json_schema;               // What the reply must satisfy: a schema, its JSON as text, or null.
  Tree regex;                     // Likewise a text that the whole reply must match, or null.

  bool is_constrained() const {
    return json_schema.as<std::monostate>() == nullptr || regex.as<std::monostate>() == nullptr;
  }
  void fields(auto& field) {
    sampling.fields(field);
    field("max_new_tokens", max_new_tokens);
    field("stop", stop);
    field("json_schema", json_schema);
    field("regex", regex);
  }
};

// `given` has settings by name, and those that it lacks are the checkpoint's. With no seed, it draws one.
Result<Settings> settings_from(const Tree& given, const Defaults& defaults);

}  // namespace dragonet::llm
