#pragma once

#include <map>
#include <mutex>
#include <string>

#include "backends/qnn/api/abi.h"
#include "backends/qnn/api/locate.h"
#include "backends/qnn/api/socs.h"

namespace dragonet::qnn {

// Whether this build's library compiles for any SoC and imitates it, rather than driving a real NPU.
#if defined(__x86_64__)
inline constexpr bool kEmulated = true;
#else
inline constexpr bool kEmulated = false;
#endif

// Qualcomm's HTP library, loaded and started. It stays for the life of the process, as it does not unload cleanly.
class Library {
 public:
  static Result<Library*> open(const BackendSettings& settings);

  const Location& location() const { return location_; }
  // Such as "2.51.0".
  const std::string& version() const { return version_; }
  const abi::Functions& call() const { return *functions_; }
  abi::Handle backend() const { return backend_; }
  // To be held around calls, as Qualcomm does not say which are safe together.
  [[nodiscard]] std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }
  // The emulator for `soc`; or the real NPU, if it runs code for `soc`. Needs the lock.
  Result<abi::Handle> device(const Soc& soc);

 private:
  Status load();
  Status start();
  Status expect_hardware(const Soc& soc) const;

  Location location_;
  std::string version_;
  const abi::Functions* functions_ = nullptr;
  abi::Handle log_ = nullptr, backend_ = nullptr;
  std::map<uint32_t, abi::Handle> devices_;
  std::mutex mutex_;
};

// Nothing for success; otherwise "Qualcomm's library could not `action`", and why.
Status check(abi::Code code, std::string_view action, ErrorCode blame = ErrorCode::kBackend);

}  // namespace dragonet::qnn
