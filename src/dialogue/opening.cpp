#include "dialogue/opening.h"

#include <algorithm>

#include "dialogue/messages.h"
#include "text/chat/chat.h"
#include "text/grammar/schema_branches.h"

namespace dragonet::dialogue {
namespace {

struct SplitMessages {
  Tree::List leading_systems, turns;
};

SplitMessages split_messages(const Tree::List& messages) {
  const auto first_turn = std::ranges::find_if_not(messages, is_instruction);
  return {{messages.begin(), first_turn}, {first_turn, messages.end()}};
}

Result<Tree::List> given_messages(const Opening& opening) {
  Tree::List messages;
  if (!opening.system.empty()) messages.push_back(text_message("system", opening.system));
  if (opening.history.as<std::monostate>() != nullptr) return messages;
  const auto* history = opening.history.as<Tree::List>();
  const auto is_message = [](const Tree& item) { return item.as<Tree::Map>() != nullptr; };
  DGN_REQUIRE(history != nullptr && std::ranges::all_of(*history, is_message),
              "the history must be a list of messages");
  messages.insert(messages.end(), history->begin(), history->end());
  return messages;
}

// Returns how many of the given turns the saved conversation already has.
Result<ptrdiff_t> count_saved_turns(const Tree::List& given, const Tree::List& saved) {
  if (given.empty()) return 0;
  using llm::constraint::canonical_text;
  const auto [in_given, in_saved] = std::ranges::mismatch(given, saved, {}, canonical_text, canonical_text);
  // Templates have several names for the role of a tool's result, such as "tool" and "ipython".
  const std::string_view role = llm::text_field(given.front(), "role");
  if (in_given == given.begin() && role != "user" && role != "assistant") return 0;
  DGN_REQUIRE(in_given == given.end() || in_saved == saved.end(),
              "the saved conversation does not start with this history; leave out --history and pass new "
              "messages as arguments, or name a new file in --conversation");
  return in_given - given.begin();
}

}  // namespace

Result<Tree::List> first_messages(const Opening& opening, const Tree::List& saved) {
  DGN_LET(const Tree::List all_given, given_messages(opening));
  const SplitMessages given = split_messages(all_given);
  const SplitMessages resumed = split_messages(saved);
  DGN_LET(const ptrdiff_t known, count_saved_turns(given.turns, resumed.turns));
  Tree::List messages = given.leading_systems.empty() ? resumed.leading_systems : given.leading_systems;
  messages.insert(messages.end(), resumed.turns.begin(), resumed.turns.end());
  messages.insert(messages.end(), given.turns.begin() + known, given.turns.end());
  return messages;
}

}  // namespace dragonet::dialogue
