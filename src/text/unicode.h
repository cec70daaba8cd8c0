#pragma once

#include <map>
#include <string>

#include "base/result.h"
#include "text/schema.h"

namespace dragonet::llm {

Result<std::u32string> from_utf8(std::string_view text);
std::string to_utf8(std::u32string_view text);
// Removes and returns the complete characters at the front, replacing malformed bytes with U+FFFD. With `is_end`, it
// takes all the bytes.
std::string take_characters(std::string& bytes, bool is_end);
bool is_white_space(char32_t character);

// Computes Unicode's normal forms NFC and NFD.
class Composer {
 public:
  explicit Composer(const Composition& tables);
  std::u32string nfc(std::u32string_view text) const;
  std::u32string nfd(std::u32string_view text) const;

 private:
  using Pair = std::pair<char32_t, char32_t>;

  int class_of(char32_t character) const;
  void decompose(char32_t character, int depth, std::u32string& parts) const;
  char32_t composed(char32_t first, char32_t second) const;

  std::map<char32_t, int> classes_;
  std::map<char32_t, Pair> parts_;
  std::map<Pair, char32_t> wholes_;
};

}  // namespace dragonet::llm
