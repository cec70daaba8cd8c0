#pragma once

#include <set>

#include "arguments.h"

namespace dragonet::runner {

// The files that a command reads, known under any name or link, so that it writes over none of them.
class InputGuard {
 public:
  // It begins with those that the arguments name.
  explicit InputGuard(const Arguments& arguments);

  void add(const std::string& input);
  Status expect_new(const std::string& output) const;

 private:
  std::set<std::pair<uint64_t, uint64_t>> files_;  // Devices and inodes.
};

}  // namespace dragonet::runner
