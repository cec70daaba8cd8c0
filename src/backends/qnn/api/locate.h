#pragma once

#include <string>

#include "runtime/backend.h"

namespace dragonet::qnn {

inline constexpr std::string_view kHtpFile = "libQnnHtp.so";

struct Location {
  std::string path;
  std::string source;  // What named it, for messages.
};

// Finds one of QNN's libraries, such as libQnnHtp.so, through `qnn_path`, else QNN_SDK_ROOT, else the installed
// package, else the system's loader. A place that is named but lacks it is an error: another library would be a
// surprise.
Result<Location> locate(std::string_view file, const BackendSettings& settings);

// The Stub and the Skel for this Hexagon version, as far as they are not where `htp_library` finds them. Empty if both
// are.
std::string missing_halves(std::string_view htp_library, uint32_t architecture);

// The NPU loads its half of QNN, the Skel, from the folders in ADSP_LIBRARY_PATH. This adds that of `htp_library`.
Status expose_skel_beside(std::string_view htp_library);

}  // namespace dragonet::qnn
