// The folder in which the runtime caches results between launches. Each entry is a file named after its key's checksum.
#pragma once

#include "base/file.h"

namespace dragonet {

// Returns the path of an entry. It is empty if `folder` is empty, which disables the cache.
std::string cache_path(const std::string& folder, const std::string& key, const char* extension);
// Makes the entry's folder if need be.
Status store_in_cache(const std::string& path, std::span<const std::byte> bytes);

// Guards work during which a vendor's library may crash the process. A file counts the attempts that began and never
// ended. A user who closes the app leaves the same trace as a crash, so the work is refused only after two in a row.
class Attempt {
 public:
  Attempt() = default;
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;
  ~Attempt();

  // `work` completes the message "the process died twice while". Nothing is counted without a writable folder.
  Status begin(const std::string& folder, const std::string& key, const char* work);
  bool follows_a_death() const { return deaths_ > 0; }

 private:
  std::string path_;
  Descriptor file_;  // The file is locked, which distinguishes an attempt in progress from one that died.
  int64_t deaths_ = 0;
};

}  // namespace dragonet
