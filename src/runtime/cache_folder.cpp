#include "runtime/cache_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "format/checksum.h"

namespace dragonet {
namespace {

void make_folders_above(const std::string& path) {
  for (size_t end = 0; (end = path.find('/', end + 1)) != std::string::npos;) mkdir(path.substr(0, end).c_str(), 0700);
}

}  // namespace

std::string cache_path(const std::string& folder, const std::string& key, const char* extension) {
  return folder.empty() ? "" : cat(folder, "/", checksum(std::as_bytes(std::span(key))), extension);
}

Status store_in_cache(const std::string& path, std::span<const std::byte> bytes) {
  if (path.empty()) return {};
  make_folders_above(path);
  return replace_file(path, bytes);
}

Status Attempt::begin(const std::string& folder, const std::string& key, const char* work) {
  constexpr int64_t kMostDeaths = 2;
  path_ = cache_path(folder, key, ".attempts");
  make_folders_above(path_);
  Descriptor file(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  struct stat status{};
  // If another thread or process holds the lock, it does the counting. If it has just finished, the file is unlinked.
  if (!file.valid() || flock(file.get(), LOCK_EX | LOCK_NB) != 0 || fstat(file.get(), &status) != 0 ||
      status.st_nlink == 0)
    return {};
  // The count is the file's size.
  deaths_ = status.st_size;
  if (deaths_ >= kMostDeaths)
    return fail(ErrorCode::kUnavailable, "the process died twice while ", work, "; to try again, delete ", path_);
  if (ftruncate(file.get(), deaths_ + 1) == 0) file_ = std::move(file);
  return {};
}

Attempt::~Attempt() {
  if (file_.valid()) unlink(path_.c_str());
}

}  // namespace dragonet
