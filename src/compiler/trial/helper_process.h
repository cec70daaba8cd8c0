// Vendors' libraries crash, hang and print, so the compiler calls them in another process: `dragonet-helper`.
#pragma once

#include <functional>
#include <string>

#include "format/container.h"

namespace dragonet {

// The file descriptors on which the helper reads its request and writes its reply. Both messages are Containers.
inline constexpr int kHelperRequestFd = 3;
inline constexpr int kHelperReplyFd = 4;

struct HelperProcess {
  std::string path;
  // Called several times a second while the helper runs. An error stops the helper, and call() returns that error.
  std::function<Status()> poll;

  // Runs one command in a fresh process. A crash or a timeout is an ErrorCode::kBackend error.
  Result<Container> call(std::string_view command, const Container& request, double timeout_seconds) const;
};

using HelperCommand = Result<Container> (*)(const Container& request);

// Implements the helper's side of call(). Returns the helper's exit status.
int serve_helper_command(HelperCommand command);

}  // namespace dragonet
