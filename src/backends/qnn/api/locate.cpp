#include "backends/qnn/api/locate.h"

#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <cstdlib>

namespace dragonet::qnn {
namespace {

#if defined(__ANDROID__)
constexpr const char* kSdkFolder = "/lib/aarch64-android/";
#elif defined(__aarch64__)
constexpr const char* kSdkFolder = "/lib/aarch64-oe-linux-gcc11.2/";
#else
constexpr const char* kSdkFolder = "/lib/x86_64-linux-clang/";
#endif

std::optional<std::string> real_file(const std::string& path) {
  struct stat status{};
  char resolved[PATH_MAX];
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || realpath(path.c_str(), resolved) == nullptr)
    return std::nullopt;
  return resolved;
}

// `place` may be libQnnHtp.so, which has the other libraries beside it, or their folder, or the root of an SDK.
Result<Location> look_in(std::string_view file, const std::string& place, const char* source, const char* way_out) {
  const std::string beside = file == kHtpFile ? place : cat(place.substr(0, place.rfind('/') + 1), file);
  for (const std::string& path :
       {real_file(place) ? beside : "", cat(place, "/", file), cat(place, kSdkFolder, file)}) {
    if (const auto found = real_file(path)) return Location{*found, source};
  }
  return fail(ErrorCode::kUnavailable, "Qualcomm's QNN library ", file, " is not in '", place, "' (from ", source,
              "); ", way_out);
}

}  // namespace

Result<Location> locate(std::string_view file, const BackendSettings& settings) {
  if (!settings.qnn_path.empty()) {
    return look_in(file, settings.qnn_path, "qnn_path", "give its folder or an SDK's root, or leave qnn_path out");
  }
  if (const char* root = std::getenv("QNN_SDK_ROOT"); root != nullptr && *root != '\0') {
    return look_in(file, root, "QNN_SDK_ROOT",
                   "point it at an SDK's root, or unset it to use the onnxruntime-qnn package");
  }
  if (!settings.packaged_qnn_path.empty()) {
    return look_in(file, settings.packaged_qnn_path, "the onnxruntime-qnn package",
                   "run `pip install --force-reinstall onnxruntime-qnn`");
  }
  return Location{std::string(file), "the system's library path"};
}

std::string missing_stub_and_skel(std::string_view htp_library, uint32_t architecture) {
  const std::string_view folder = htp_library.substr(0, htp_library.rfind('/'));
  std::string missing;
  for (const char* side : {"Stub", "Skel"}) {
    const std::string name = cat("libQnnHtpV", architecture, side, ".so");
    if (!real_file(cat(folder, "/", name)) &&
        !real_file(cat(folder, "/../hexagon-v", architecture, "/unsigned/", name)))
      missing += cat(missing.empty() ? "" : " and ", name);
  }
  return missing;
}

Status expose_skel_beside(std::string_view htp_library) {
  // FastRPC reads only the first of these that is set.
  const char* variable = std::getenv("DSP_LIBRARY_PATH") != nullptr ? "DSP_LIBRARY_PATH" : "ADSP_LIBRARY_PATH";
  const char* given = std::getenv(variable);
  if (given == nullptr && htp_library.find(".apk!/") != std::string_view::npos) {
    return fail(ErrorCode::kUnavailable,
                "the NPU cannot read QNN's libraries inside an APK; set packaging.jniLibs.useLegacyPackaging = true "
                "in the app's Gradle file");
  }
  std::string folder(htp_library.substr(0, htp_library.rfind('/')));
  if (given != nullptr && cat(";", given, ";").find(cat(";", folder, ";")) != std::string::npos) return {};
  // An SDK keeps each Skel in a folder of its own.
  const std::string libraries = folder.substr(0, folder.rfind('/'));
  // Every version is tried, since a newer QNN may serve an NPU that the table of SoCs lacks.
  for (int architecture = 68; architecture < 100; ++architecture) {
    const std::string own = cat(libraries, "/hexagon-v", architecture, "/unsigned");
    if (access(own.c_str(), F_OK) == 0) folder += cat(";", own);
  }
  // Our folder comes first, because a Skel must match its Stub. The system's folders hold what the Skel links to.
  const char* rest =
      given != nullptr ? given : "/system/lib/rfsa/adsp;/system/vendor/lib/rfsa/adsp;/usr/lib/rfsa/adsp;/dsp";
  setenv(variable, cat(folder, ";", rest).c_str(), 1);
  return {};
}

}  // namespace dragonet::qnn
