#pragma once

#include "runtime/session.h"
#include "text/schema.h"

namespace dragonet::llm {

// Runs a model's `encode` method, which fills the state that its decoder attends to.
class Encoder {
 public:
  Status open(Session& session, int method);

  // That of the features, or of the longest row of tokens.
  const TensorType& source_type() const { return source_type_; }
  Status encode(const Input& features, Interruption* interruption);
  // Pads them to the shortest length that the method has.
  Status encode(std::span<const Token> tokens, Interruption* interruption);

 private:
  Session* session_ = nullptr;
  int method_ = 0;
  TensorType source_type_;
  std::vector<int64_t> lengths_;  // Shortest first.
  Tensor padded_, hidden_;
};

}  // namespace dragonet::llm
