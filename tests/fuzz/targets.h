// The fuzz targets. Each takes any bytes, and must return quickly with no fault that a sanitizer sees.
#pragma once

#include "backends/cpu/run/schema.h"
#include "generate/schema.h"
#include "support.h"
#include "text/chat/chat.h"

namespace dragonet::test {

struct FuzzTarget {
  std::string_view name;
  // Returns whether the target accepted the input and ran it.
  bool (*run)(std::string_view input);
  // Returns a mutation that keeps the input's encoding and may use parts of `donor`, or "" if only raw bytes can
  // change.
  std::string (*mutate)(std::string_view input, std::string_view donor, Random& random);
};

std::span<const FuzzTarget> fuzz_targets();

// An input of "operator", as an encoded tree. In a program its tensors would share an arena, and hide each other's
// ends.
struct OperatorCase {
  std::string op;
  Tree attributes;
  Types inputs;
  cpu::Packing packing = cpu::Packing::kNone;
  int64_t values = 0, threads = 1;  // `values` seeds the inputs' values.

  void fields(auto& field) {
    field("op", op);
    field("attributes", attributes);
    field("inputs", inputs);
    field("packing", packing);
    field("values", values);
    field("threads", threads);
  }
};

// An input of "tokenizer", as an encoded tree.
struct TokenizerCase {
  llm::TokenizerData tokenizer;
  std::string text;

  void fields(auto& field) {
    field("tokenizer", tokenizer);
    field("text", text);
  }
};

// An input of "template", as an encoded tree. Its code is a tree too, so that mutations keep it valid JSON.
struct TemplateCase {
  Tree code, variables;
  llm::Characters characters;
  llm::Chat chat;

  void fields(auto& field) {
    field("code", code);
    field("variables", variables);
    field("characters", characters);
    field("chat", chat);
  }
};

struct Seed {
  std::string_view target;
  std::string input;
};

// Returns seed inputs for every target, made from the contents of a valid program.
std::vector<Seed> seeds_from(const Bytes& program);

inline Bytes bytes_over(std::string_view text) { return {text.data(), std::ssize(text), nullptr}; }
inline std::string_view text_of(const Bytes& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), static_cast<size_t>(bytes.size())};
}

}  // namespace dragonet::test
