#pragma once

#include <string>
#include <utility>

#include "base/bytes.h"
#include "base/result.h"

namespace dragonet {

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }

 private:
  int fd_;
};

// Returns an I/O error that reads "`action`: " followed by the description of errno.
Error system_error(std::string_view action);

// Identifies one version of a regular file, so that a change can be detected.
struct FileStamp {
  uint64_t inode = 0;
  int64_t size = 0, seconds = 0, nanoseconds = 0;

  static Result<FileStamp> of(int fd);
  // Returns the size of the range at `offset`, or fails if it lies outside the file. A negative `wanted` means the rest
  // of the file.
  Result<int64_t> part_size(int64_t offset, int64_t wanted) const;
  bool operator==(const FileStamp&) const = default;
};

Result<Descriptor> open_to_read(const std::string& path);
// Reads `bytes` at `offset`. Fails if the file does not match `stamp` afterwards.
Status read_unchanged(int fd, const FileStamp& stamp, int64_t offset, std::span<std::byte> bytes);
Error changed_file();
Result<Bytes> read_file(const std::string& path);
// Maps a file that nobody will write to: a write would change the bytes, and a truncation would raise SIGBUS. A
// negative `size` means the rest of the file.
Result<Bytes> map_file(int fd, int64_t offset = 0, int64_t size = -1);
Result<Bytes> map_file(const std::string& path);
Status write_all(int fd, std::span<const std::byte> bytes);
// Replaces a file atomically: `path` holds either its old contents or all of `bytes`. An existing file keeps its
// permissions, and a new file gets `mode`, less the umask.
Status replace_file(const std::string& path, std::span<const std::byte> bytes, unsigned mode = 0666);

}  // namespace dragonet
