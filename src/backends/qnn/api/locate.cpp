#include "backends/qnn/api/locate.h"

#include <sys/stat.h>

#include <climits>
#include <cstdlib>

namespace dragonet::qnn {
namespace {

constexpr const char* kFileName = "libQnnHtp.so";

#if defined(__ANDROID__)
constexpr const char* kSdkFolder = "/lib/aarch64-android/";
#elif defined(__aarch64__)
constexpr const char* kSdkFolder = "/lib/aarch64-oe-linux-gcc11.2/";
#else
constexpr const char* kSdkFolder = "/lib/x86_64-linux-clang/";
#endif

// `place` may be the library, its folder, or the root of an SDK.
Result<Location> look_in(const std::string& place, const char* source, const char* way_out) {
  for (const std::string& path : {place, cat(place, "/", kFileName), cat(place, kSdkFolder, kFileName)}) {
    struct stat status{};
    char resolved[PATH_MAX];
    if (stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && realpath(path.c_str(), resolved) != nullptr) {
      return Location{resolved, source};
    }
  }
  return fail(ErrorCode::kUnavailable, "Qualcomm's QNN library ", kFileName, " is not in '", place, "' (from ", source,
              "); ", way_out);
}

}  // namespace

Result<Location> locate_htp(const BackendSettings& settings) {
  if (!settings.qnn_path.empty()) {
    return look_in(settings.qnn_path, "qnn_path", "give its folder or an SDK's root, or leave qnn_path out");
  }
  if (const char* root = std::getenv("QNN_SDK_ROOT"); root != nullptr && *root != '\0') {
    return look_in(root, "QNN_SDK_ROOT", "point it at an SDK's root, or unset it to use the onnxruntime-qnn package");
  }
  if (!settings.packaged_qnn_path.empty()) {
    return look_in(settings.packaged_qnn_path, "the onnxruntime-qnn package",
                   "run `pip install --force-reinstall onnxruntime-qnn`");
  }
  return Location{kFileName, "the system's library path"};
}

}  // namespace dragonet::qnn
