#include "generate/stop_strings.h"

#include <algorithm>

#include "base/limits.h"
#include "text/unicode.h"

namespace dragonet::llm {

Result<StopStrings> StopStrings::create(std::vector<std::string> stops) {
  DGN_REQUIRE(std::ssize(stops) <= kMaxStopStrings, "stop has ", stops.size(), " strings, and the limit is ",
              kMaxStopStrings);
  for (const std::string& stop : stops) {
    DGN_REQUIRE(!stop.empty() && std::ssize(stop) <= kMaxStopBytes && from_utf8(stop).ok(),
                "a stop string must be UTF-8 of 1 to ", kMaxStopBytes, " bytes");
  }
  StopStrings made;
  made.stops_ = std::move(stops);
  return made;
}

// Both the reply and the stop strings are whole characters, so a match never starts inside one.
std::string StopStrings::pass(std::string_view piece, bool is_end) {
  held_ += piece;
  size_t cut = held_.size();
  size_t earliest_end = SIZE_MAX;
  // The string that ends first wins, and the longest breaks a tie, so the reply does not depend on how it was
  // tokenized.
  for (const std::string& stop : stops_) {
    const size_t at = held_.find(stop);
    if (at == std::string::npos || std::pair(at + stop.size(), at) >= std::pair(earliest_end, cut)) continue;
    earliest_end = at + stop.size();
    cut = at;
    has_found_ = true;
  }
  for (size_t at = 0; at < cut && !has_found_ && !is_end; ++at) {
    const std::string_view tail = std::string_view(held_).substr(at);
    if (std::ranges::any_of(stops_, [&](const std::string& stop) { return stop.starts_with(tail); })) cut = at;
  }
  std::string text = held_.substr(0, cut);
  held_.erase(0, cut);
  return text;
}

}  // namespace dragonet::llm
