#include "base/log.h"

#include <cstdio>
#include <cstdlib>

namespace dragonet {

bool verbose() {
  const char* setting = std::getenv("DRAGONET_VERBOSE");
  return setting != nullptr && *setting != '\0' && std::string_view(setting) != "0";
}

void log_line(std::string_view line) {
  if (verbose()) std::fprintf(stderr, "dragonet: %.*s\n", static_cast<int>(line.size()), line.data());
}

}  // namespace dragonet
