#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace dragonet {

#if defined(__ANDROID__)
constexpr bool kMayLink = false;  // Android does not let an app create hard links.
#else
constexpr bool kMayLink = true;
#endif

Descriptor::~Descriptor() {
  if (valid()) close(fd_);
}

Error system_error(std::string_view action) { return fail(ErrorCode::kIo, action, ": ", std::strerror(errno)); }

Result<FileStamp> FileStamp::of(int fd) {
  struct stat info{};
  if (fstat(fd, &info) != 0) return system_error("cannot read it");
  if (!S_ISREG(info.st_mode))
    return fail(ErrorCode::kIo, S_ISDIR(info.st_mode) ? "it is a folder" : "it is not a file");
  return FileStamp{info.st_ino, info.st_size, info.st_mtim.tv_sec, info.st_mtim.tv_nsec};
}

Result<int64_t> FileStamp::part_size(int64_t offset, int64_t wanted) const {
  DGN_REQUIRE(offset >= 0 && offset <= size && wanted <= size - offset, "the offset and size reach outside the file's ",
              size, " bytes");
  return wanted < 0 ? size - offset : wanted;
}

Result<Descriptor> open_to_read(const std::string& path) {
  // O_NONBLOCK keeps a named pipe from hanging the open.
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file.valid()) return system_error("cannot open it");
  return file;
}

Error changed_file() { return fail(ErrorCode::kIo, "the file has changed since it was opened; load it again"); }

Status read_unchanged(int fd, const FileStamp& stamp, int64_t offset, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = pread(fd, bytes.data(), bytes.size(), offset);
    if (count == 0) return changed_file();
    if (count < 0 && errno != EINTR) return system_error("cannot read it");
    if (count < 0) continue;
    bytes = bytes.subspan(count);
    offset += count;
  }
  DGN_LET(const FileStamp now, FileStamp::of(fd));
  return now == stamp ? Status() : changed_file();
}

Result<Bytes> read_file(const std::string& path) {
  DGN_LET(const Descriptor file, open_to_read(path));
  DGN_LET(const FileStamp stamp, FileStamp::of(file.get()));
  DGN_LET(const Buffer copy, Buffer::allocate(stamp.size));
  DGN_TRY(read_unchanged(file.get(), stamp, 0, {copy.data(), static_cast<size_t>(copy.size())}));
  return copy.bytes();
}

Result<Bytes> map_file(int fd, int64_t offset, int64_t size) {
  DGN_LET(const FileStamp stamp, FileStamp::of(fd));
  DGN_LET(size, stamp.part_size(offset, size));
  if (size == 0) return Bytes();
  const int64_t before = offset % sysconf(_SC_PAGESIZE);
  const auto length = static_cast<size_t>(before + size);
  void* data = mmap(nullptr, length, PROT_READ, MAP_PRIVATE, fd, offset - before);
  if (data == MAP_FAILED) return system_error("cannot map it");
  return Bytes(static_cast<std::byte*>(data) + before, size,
               std::shared_ptr<void>(data, [length](void* mapping) { munmap(mapping, length); }));
}

Result<Bytes> map_file(const std::string& path) {
  DGN_LET(const Descriptor file, open_to_read(path));
  return map_file(file.get());
}

Status write_all(int fd, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(fd, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return system_error("cannot write");
    if (written > 0) bytes = bytes.subspan(written);
  }
  return {};
}

Status replace_file(const std::string& path, std::span<const std::byte> bytes, unsigned mode) {
  // Renaming over a link or a device would replace it instead of what it leads to.
  const std::unique_ptr<char, void (*)(void*)> resolved(realpath(path.c_str(), nullptr), std::free);
  const std::string target = resolved ? resolved.get() : path;
  struct stat old{};
  const bool exists = stat(target.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) return fail(ErrorCode::kIo, "it exists and is not an ordinary file");

  static std::atomic<unsigned> serial;
  const std::string folder = target.substr(0, target.rfind('/') + 1);
  const std::string draft = cat(folder, ".dragonet-", getpid(), "-", serial++, ".tmp");
  const auto fill = [&](const Descriptor& file) -> Status {
    if (!file.valid()) return system_error("cannot create it");
    if (exists) fchmod(file.get(), old.st_mode & 0777);
    DGN_TRY(write_all(file.get(), bytes));
    return fsync(file.get()) == 0 ? Status() : system_error("cannot write");
  };
  // An unnamed temporary file leaves nothing behind if the process is killed. Not every system supports O_TMPFILE.
  Descriptor nameless(kMayLink ? open(cat(folder, ".").c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, mode) : -1);
  if (nameless.valid()) DGN_TRY(fill(nameless));
  Status status;
  if (!nameless.valid() || linkat(AT_FDCWD, cat("/proc/self/fd/", nameless.get()).c_str(), AT_FDCWD, draft.c_str(),
                                  AT_SYMLINK_FOLLOW) != 0) {
    nameless = Descriptor();
    status = fill(Descriptor(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode)));
  }
  if (status.ok() && std::rename(draft.c_str(), target.c_str()) != 0) status = system_error("cannot write");
  if (!status.ok()) unlink(draft.c_str());
  return status;
}

}  // namespace dragonet
