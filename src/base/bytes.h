#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/result.h"

namespace dragonet {

// A cache line, and more than any vector load needs.
inline constexpr int64_t kAlignment = 64;

// Immutable bytes that keep their owner alive: an allocation, a mapped file, or a tensor lent by Python.
class Bytes {
 public:
  Bytes() = default;
  Bytes(const void* data, int64_t size, std::shared_ptr<const void> owner)
      : data_(static_cast<const std::byte*>(data)), size_(size), owner_(std::move(owner)) {}

  const std::byte* data() const { return data_; }
  int64_t size() const { return size_; }
  std::span<const std::byte> span() const { return {data_, static_cast<size_t>(size_)}; }
  Bytes slice(int64_t offset, int64_t size) const { return {data_ + offset, size, owner_}; }
  // Themselves, or if their address is no multiple of `alignment`, a copy.
  Result<Bytes> aligned_to(int64_t alignment) const;

 private:
  const std::byte* data_ = nullptr;
  int64_t size_ = 0;
  std::shared_ptr<const void> owner_;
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
