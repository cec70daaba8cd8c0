// Runs one lexeme's automaton over a reply's bytes.
#pragma once

#include "text/constraint/spelling.h"
#include "text/grammar/grammar.h"

namespace dragonet::llm::constraint {

struct Scan {
  int32_t state = 0;
  int32_t room = kUnlimited;  // How many more characters the length limit allows.
  Spelling spelling;

  static Scan start(const Lexeme& lexeme) {
    return {0, lexeme.most_length, {lexeme.is_quoted ? Spelling::Stage::kBeforeQuote : Spelling::Stage::kBetween}};
  }
  bool operator==(const Scan&) const = default;

  // Refuses a byte after which the lexeme could not be completed. Sets `character` when it returns kCharacter.
  Spelling::Event read(const Lexeme& lexeme, uint8_t byte, char32_t& character) {
    using Event = Spelling::Event;
    const Automaton& states = lexeme.automaton;
    const Event event = spelling.read(byte, lexeme.is_quoted, character);
    if (event == Event::kCharacter) {
      state = states[state].next(character);
      if (room != kUnlimited) --room;
      return state >= 0 && states[state].distance <= room ? event : Event::kRefused;
    }
    if (event == Event::kClosed) return states[state].accepts() ? event : Event::kRefused;
    if (event == Event::kRefused || spelling.stage == Spelling::Stage::kBetween) return event;
    for (const Range& range : spelling.candidates()) {
      if (range.first > range.last) continue;
      for (const Edge& edge : states[state].edges_from(range.first)) {
        if (edge.first > range.last) break;
        if (states[edge.target].distance < room) return event;
      }
    }
    return Event::kRefused;
  }
};

}  // namespace dragonet::llm::constraint
