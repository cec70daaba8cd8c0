#pragma once

#include <string>

#include "runtime/backend.h"

namespace dragonet::qnn {

inline constexpr std::string_view kHtpFile = "libQnnHtp.so";

struct Location {
  std::string path;
  std::string source;  // The setting that gave the path, for messages.
};

// Finds one of QNN's libraries, such as libQnnHtp.so. The search tries `qnn_path`, QNN_SDK_ROOT, the installed package
// and the system's loader, in that order. A named place that lacks the library is an error, since silently using
// another library would surprise the user.
Result<Location> locate(std::string_view file, const BackendSettings& settings);

// Names whichever of this Hexagon version's Stub (the CPU's side of QNN) and Skel (the NPU's side) `htp_library` cannot
// find. Returns "" if it finds both.
std::string missing_stub_and_skel(std::string_view htp_library, uint32_t architecture);

// The NPU loads the Skel from the folders in ADSP_LIBRARY_PATH. This adds the folder of `htp_library` to them.
Status expose_skel_beside(std::string_view htp_library);

}  // namespace dragonet::qnn
