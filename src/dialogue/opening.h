// The messages that a dialogue starts with.
#pragma once

#include "base/result.h"
#include "base/tree.h"

namespace dragonet::dialogue {

struct Opening {
  std::string system;  // A system message, unless it is empty.
  Tree history;        // A list of earlier messages, or null.

  void fields(auto& field) {
    field("system", system);
    field("history", history);
  }
};

// Joins an opening to the `saved` messages of a resumed conversation, if there are any. The opening's system messages
// replace the saved ones. Its other messages must be tools' results, or agree with the saved ones as far as both go.
Result<Tree::List> first_messages(const Opening& opening, const Tree::List& saved);

}  // namespace dragonet::dialogue
