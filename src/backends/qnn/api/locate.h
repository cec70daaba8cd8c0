#pragma once

#include <string>

#include "runtime/backend.h"

namespace dragonet::qnn {

struct Location {
  std::string path;
  std::string source;  // What named it, for messages.
};

// Finds libQnnHtp.so through `qnn_path`, else QNN_SDK_ROOT, else the installed package, else the system's loader.
// A place that is named but lacks it is an error: another library would be a surprise.
Result<Location> locate_htp(const BackendSettings& settings);

}  // namespace dragonet::qnn
