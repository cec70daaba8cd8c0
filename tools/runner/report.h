// What a command has to say, for programs and for people.
#pragma once

#include <string>

#include "base/tree.h"

namespace dragonet::runner {

struct Report {
  Tree::Map facts;
  std::string text;
  bool ok = true;

  void add(std::string key, Tree value) { facts.push_back({std::move(key), std::move(value)}); }
  // A line of a table whose first column names the second.
  void row(std::string_view name, std::string_view value);
};

// Writes to standard error at once, so that it is said with --json too.
void warn(std::string_view message);

// As `to_json`, but always UTF-8, and with every control character escaped.
std::string printable_json(const Tree& tree);
// Names and replies come from files, and must not steer the terminal. Lines and tabs stay.
std::string printable(std::string_view text);
std::string fixed(double value, int decimals, int width = 0);

}  // namespace dragonet::runner
