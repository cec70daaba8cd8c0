#pragma once

#include <vector>

#include "base/result.h"

namespace dragonet::llm {

// Finds the first stop string in a reply that comes in pieces.
class StopStrings {
 public:
  static Result<StopStrings> create(std::vector<std::string> stops);

  // Returns the text that can no longer be part of a stop string, and holds back the rest unless `is_end`.
  std::string pass(std::string_view piece, bool is_end);
  bool has_found() const { return has_found_; }

 private:
  std::vector<std::string> stops_;
  std::string held_;
  bool has_found_ = false;
};

}  // namespace dragonet::llm
