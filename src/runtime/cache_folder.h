// What the runtime remembers between launches. An entry is a file that is named after its key's checksum.
#pragma once

#include "base/file.h"

namespace dragonet {

// Empty if `folder` is, as nothing is then kept.
std::string cache_path(const std::string& folder, const std::string& key, const char* extension);
// Makes the entry's folder if need be.
Status store_in_cache(const std::string& path, std::span<const std::byte> bytes);

// Work during which a vendor's library may take the process down. A file counts the attempts that began and never
// ended. A user who closes the app leaves the same trace as a crash, so the work is refused only after two in a row.
class Attempt {
 public:
  Attempt() = default;
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;
  ~Attempt();

  // `work` completes "the process died twice while". Without a folder that can be written to, nothing is counted.
  Status begin(const std::string& folder, const std::string& key, const char* work);
  bool follows_a_death() const { return deaths_ > 0; }

 private:
  std::string path_;
  Descriptor file_;  // Locked, which tells an attempt that is under way from one that died.
  int64_t deaths_ = 0;
};

}  // namespace dragonet
