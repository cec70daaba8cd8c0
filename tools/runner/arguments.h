#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/result.h"

namespace dragonet::runner {

// A command line. Options are given as `--name value` or `--name=value`, and `--` ends them.
class Arguments {
 public:
  // `known` lists the options that take a value, with spaces between them. --json and --verbose take none, and
  // --shared_buffer takes one only after `=`.
  static Result<Arguments> parse(std::span<char* const> words, std::string_view known);

  const std::vector<std::string>& positionals() const { return positionals_; }
  bool has(const std::string& name) const { return options_.contains(name); }
  std::span<const std::string> all(const std::string& name) const;
  // These return an option's last value, or "" or `usual` if it is not given.
  std::string text(const std::string& name) const;
  Result<double> real(const std::string& name, double usual) const;
  Result<int64_t> integer(const std::string& name, int64_t usual, int64_t least = 1) const;

 private:
  std::vector<std::string> positionals_;
  std::map<std::string, std::vector<std::string>> options_;
};

// Splits at any of the separator characters, and drops empty parts.
std::vector<std::string> split(std::string_view text, std::string_view separators);

}  // namespace dragonet::runner
