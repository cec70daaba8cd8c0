#pragma once

#include <set>

#include "arguments.h"

namespace dragonet::runner {

// Keeps a command from overwriting its inputs. It knows them by inode, so another name or a link does not fool it.
class InputGuard {
 public:
  // Starts with the files that the arguments name.
  explicit InputGuard(const Arguments& arguments);

  void add(const std::string& input);
  // Fails if `output` is one of the inputs.
  Status expect_new(const std::string& output) const;

 private:
  std::set<std::pair<uint64_t, uint64_t>> files_;  // Each pair is a device and an inode.
};

}  // namespace dragonet::runner
