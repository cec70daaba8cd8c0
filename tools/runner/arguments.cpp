#include "arguments.h"

#include <charconv>
#include <cmath>
#include <cstdlib>

namespace dragonet::runner {
namespace {

std::string in_full(const std::string& name) {
  static const std::map<std::string, std::string> kOtherNames = {
      {"-t", "--target"}, {"-o", "--output"}, {"-v", "--verbose"}};
  // ExecuTorch's flags may have one dash.
  const std::string dashed = name.size() > 2 && name[1] != '-' ? "-" + name : name;
  return kOtherNames.contains(dashed) ? kOtherNames.at(dashed) : dashed;
}

}  // namespace

Result<Arguments> Arguments::parse(std::span<char* const> words, std::string_view known) {
  Arguments parsed;
  bool has_ended = false;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string word = words[i];
    if (has_ended || word.size() < 2 || word[0] != '-') {
      parsed.positionals_.push_back(word);
      continue;
    }
    has_ended = word == "--";
    if (has_ended) continue;
    const size_t equals = word.find('=');
    const std::string name = in_full(word.substr(0, equals));
    std::vector<std::string>& values = parsed.options_[name];
    if (name == "--json" || name == "--verbose") continue;
    DGN_REQUIRE(
        name.find(' ') == std::string::npos && cat(" ", known, " ").find(cat(" ", name, " ")) != std::string::npos,
        "there is no option ", name, "; this command has ", known, " --json --verbose",
        " (put -- before a text that starts with a dash)");
    if (name == "--shared_buffer" && equals == std::string::npos) {
      values.emplace_back("true");
      continue;
    }
    DGN_REQUIRE(equals != std::string::npos || i + 1 < words.size(), name, " needs a value");
    values.push_back(equals != std::string::npos ? word.substr(equals + 1) : words[++i]);
  }
  return parsed;
}

std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> parts;
  for (size_t end = 0, start = 0; (start = text.find_first_not_of(separators, end)) != std::string_view::npos;) {
    end = text.find_first_of(separators, start);
    parts.emplace_back(text.substr(start, end - start));
  }
  return parts;
}

std::span<const std::string> Arguments::all(const std::string& name) const {
  return has(name) ? options_.at(name) : std::span<const std::string>();
}

std::string Arguments::text(const std::string& name) const { return has(name) ? all(name).back() : ""; }

Result<double> Arguments::real(const std::string& name, double usual) const {
  if (!has(name)) return usual;
  const std::string given = text(name);
  char* end = nullptr;
  const double value = std::strtod(given.c_str(), &end);
  DGN_REQUIRE(!given.empty() && *end == '\0' && std::isfinite(value) && value >= 0, name,
              " must be a number from 0 up, not '", given, "'");
  return value;
}

Result<int64_t> Arguments::integer(const std::string& name, int64_t usual, int64_t least) const {
  if (!has(name)) return usual;
  const std::string given = text(name);
  int64_t value = 0;
  const auto [end, error] = std::from_chars(given.data(), given.data() + given.size(), value);
  DGN_REQUIRE(error == std::errc() && *end == '\0', name, " must be a whole number, not '", given, "'");
  DGN_REQUIRE(value >= least, name, " must be ", least, " or more, not ", value);
  return value;
}

}  // namespace dragonet::runner
