// Runs one lexeme's automaton over a reply's bytes.
#pragma once

#include "text/constraint/character_decoder.h"
#include "text/grammar/grammar.h"

namespace dragonet::llm::constraint {

struct Scan {
  int32_t state = 0;
  int32_t room = kUnlimited;  // How many more characters the length limit allows.
  CharacterDecoder decoder;

  static Scan start(const Lexeme& lexeme) {
    return {0,
            lexeme.most_length,
            {lexeme.is_quoted ? CharacterDecoder::Stage::kBeforeQuote : CharacterDecoder::Stage::kBetween}};
  }
  bool operator==(const Scan&) const = default;

  // Refuses a byte after which the lexeme could not be completed. Sets `character` when it returns kCharacter.
  CharacterDecoder::Event read(const Lexeme& lexeme, uint8_t byte, char32_t& character) {
    using Event = CharacterDecoder::Event;
    const Automaton& states = lexeme.automaton;
    const Event event = decoder.read(byte, lexeme.is_quoted, character);
    if (event == Event::kCharacter) {
      state = states[state].next(character);
      if (room != kUnlimited) --room;
      return state >= 0 && states[state].distance <= room ? event : Event::kRefused;
    }
    if (event == Event::kClosed) return states[state].accepts() ? event : Event::kRefused;
    if (event == Event::kRefused || decoder.stage == CharacterDecoder::Stage::kBetween) return event;
    for (const Range& range : decoder.candidates()) {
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
