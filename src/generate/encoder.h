#pragma once

#include "runtime/session.h"
#include "text/schema.h"

namespace dragonet::llm {

// Runs a model's `encode` method, which fills the state that its decoder attends to.
class Encoder {
 public:
  Status open(Session& session, int method);

  // Returns the type of the features, or of the longest token sequence.
  const TensorType& source_type() const { return source_type_; }
  Status encode(const Input& features, Interruption* interruption);
  // Pads the tokens to the shortest length for which the method has a graph.
  Status encode(std::span<const Token> tokens, Interruption* interruption);

 private:
  Session* session_ = nullptr;
  int method_ = 0;
  TensorType source_type_;
  std::vector<int64_t> lengths_;  // Shortest first.
  Tensor padded_, hidden_;
};

}  // namespace dragonet::llm
