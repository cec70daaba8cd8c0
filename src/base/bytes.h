#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/result.h"

namespace dragonet {

// The size of a cache line, which is more alignment than any vector load needs.
inline constexpr int64_t kAlignment = 64;

// Supplies bytes on demand. They are in memory only after they have been fetched.
class ByteSource {
 public:
  virtual ~ByteSource() = default;

  virtual Status fetch(std::span<const std::byte> part) = 0;
  // Returns the checksum of `part`, which is the end of a file and starts at a multiple of kAlignment. With `keep`, the
  // part is also fetched.
  virtual Result<uint64_t> checksum(std::span<const std::byte> part, bool keep) = 0;
};

// Immutable bytes that keep their owner alive: an allocation, a mapped file, or a tensor shared with Python.
class Bytes {
 public:
  Bytes() = default;
  Bytes(const void* data, int64_t size, std::shared_ptr<const void> owner, ByteSource* source = nullptr)
      : data_(static_cast<const std::byte*>(data)), size_(size), owner_(std::move(owner)), source_(source) {}

  const std::byte* data() const { return data_; }
  int64_t size() const { return size_; }
  std::span<const std::byte> span() const { return {data_, static_cast<size_t>(size_)}; }
  Bytes slice(int64_t offset, int64_t size) const { return {data_ + offset, size, owner_, source_}; }
  // Must succeed before the bytes of a loaded file are read. `constant_at` calls it.
  Status fetch() const { return source_ != nullptr ? source_->fetch(span()) : Status(); }
  ByteSource* source() const { return source_; }
  // Returns these bytes if their address is a multiple of `alignment`, and otherwise an aligned copy.
  Result<Bytes> aligned_to(int64_t alignment) const;

 private:
  const std::byte* data_ = nullptr;
  int64_t size_ = 0;
  std::shared_ptr<const void> owner_;
  ByteSource* source_ = nullptr;  // `owner_` keeps the source alive.
};

// Writable, zeroed memory aligned to kAlignment. Copies share it.
class Buffer {
 public:
  Buffer() = default;
  Buffer(std::shared_ptr<void> memory, int64_t size)
      : data_(static_cast<std::byte*>(memory.get())), size_(size), owner_(std::move(memory)) {}
  static Result<Buffer> allocate(int64_t size);

  std::byte* data() const { return data_; }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data_);
  }
  int64_t size() const { return size_; }
  Bytes bytes() const { return {data_, size_, owner_}; }

 private:
  std::byte* data_ = nullptr;
  int64_t size_ = 0;
  std::shared_ptr<void> owner_;
};

}  // namespace dragonet
